#include "server/session/weights.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <deque>
#include <filesystem>
#include <vector>

#include "core/base/status_macros.h"
#include "core/formats/checkpoint.h"
#include "core/formats/safetensors.h"
#include "proto/wire/posix.h"
#include "proto/wire/protocol.h"
#include "server/session/weights_folder.h"

namespace tensord::server {
namespace {

namespace fs = std::filesystem;

struct WeightsFile {
  FileDescriptor fd;
  int64_t size = 0;
};

struct TensorInFile {
  const WeightsFile* file;
  SafetensorsEntry entry;
};

absl::StatusOr<WeightsFile> OpenRegularFile(const fs::path& path) {
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  FileDescriptor fd(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
  struct stat info{};
  if (!fd.valid() || fstat(fd.get(), &info) != 0) {
    return wire::ErrnoError(absl::StatusCode::kPermissionDenied, "cannot open it");
  }
  if (!S_ISREG(info.st_mode)) return absl::InvalidArgumentError("it is not a regular file");
  return WeightsFile{std::move(fd), info.st_size};
}

absl::Status ReadExactly(const WeightsFile& file, int64_t offset, std::span<std::byte> out) {
  while (!out.empty()) {
    const ssize_t count = pread(file.fd.get(), out.data(), out.size(), offset);
    if (count == 0) return absl::InvalidArgumentError("the file ends too soon");
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return wire::ErrnoError(absl::StatusCode::kDataLoss, "cannot read it");
    out = out.subspan(count);
    offset += count;
  }
  return {};
}

absl::StatusOr<std::vector<SafetensorsEntry>> ReadIndex(const WeightsFile& file) {
  return ReadSafetensorsIndex(file.size, [&](int64_t offset, std::span<std::byte> out) {
    return ReadExactly(file, offset, out);
  });
}

absl::Status ReadTensor(const WeightsFile& file, const SafetensorsEntry& entry,
                        backends::Device& device, Memory& memory, const std::stop_token& stop) {
  const int64_t total = entry.shape.byte_size();
  std::byte* const direct = memory.host_data();
  std::vector<std::byte> staging(direct != nullptr ? 0 : std::min(total, wire::kMaxRangeBytes));
  for (int64_t offset = 0; offset < total; offset += wire::kMaxRangeBytes) {
    if (stop.stop_requested()) return absl::CancelledError("the load was cancelled");
    const std::span piece(direct != nullptr ? direct + offset : staging.data(),
                          std::min(wire::kMaxRangeBytes, total - offset));
    TD_RETURN_IF_ERROR(ReadExactly(file, entry.offset + offset, piece));
    if (direct == nullptr) TD_RETURN_IF_ERROR(device.Write(piece, memory, offset));
  }
  return {};
}

// Reads only the headers, so that a checkpoint that is not whole is refused at once.
absl::StatusOr<std::vector<TensorInFile>> ListTensors(const std::string& weights_dir,
                                                      const std::string& name,
                                                      std::deque<WeightsFile>& files) {
  TD_ASSIGN_OR_RETURN(const WeightsFolder folder, WeightsFolder::At(weights_dir));
  TD_ASSIGN_OR_RETURN(const fs::path named, folder.Locate(name));
  TD_ASSIGN_OR_RETURN(const Checkpoint checkpoint,
                      Checkpoint::Find(named, std::bind_front(&WeightsFolder::Resolve, &folder)));
  std::vector<TensorInFile> tensors;
  std::vector<std::string> keys;
  for (const fs::path& path : checkpoint.files) {
    TD_ASSIGN_OR_RETURN(const fs::path real, folder.Resolve(path));
    absl::StatusOr<WeightsFile> file = OpenRegularFile(real);
    auto entries = file.ok() ? ReadIndex(files.emplace_back(*std::move(file))) : file.status();
    if (!entries.ok() && path == named) return entries.status();
    if (!entries.ok()) {
      return absl::Status(
          entries.status().code(),
          absl::StrCat(wire::Quoted(path.filename().string()), ": ", entries.status().message()));
    }
    for (SafetensorsEntry& entry : *entries) {
      if (!checkpoint.Takes(path, entry.key)) continue;
      keys.push_back(entry.key);
      tensors.push_back({&files.back(), std::move(entry)});
    }
  }
  TD_RETURN_IF_ERROR(checkpoint.CheckKeys(std::move(keys)));
  return tensors;
}

absl::StatusOr<StoredTensors> LoadCheckpoint(const ServiceOptions& options, const std::string& name,
                                             Spiller& spiller, Reclaimer reclaimer,
                                             const std::stop_token& stop) {
  std::deque<WeightsFile> files;
  TD_ASSIGN_OR_RETURN(const std::vector<TensorInFile> listed,
                      ListTensors(options.weights_dir, name, files));
  StoredTensors tensors;
  for (auto next = listed.begin(); next != listed.end(); ++next) {
    const SafetensorsEntry& entry = next->entry;
    const auto allocate = [&] {
      return Storage::Allocate(reclaimer.holdings(), spiller.device(), entry.shape.byte_size());
    };
    absl::StatusOr<Hold> hold = allocate();
    while (absl::IsResourceExhausted(hold.status())) {
      // Nothing gives way for one tensor unless all the rest then fit too.
      Need need = {.failure = hold.status()};
      for (auto rest = next; rest != listed.end(); ++rest)
        need.new_blocks.push_back(rest->entry.shape.byte_size());
      TD_RETURN_IF_ERROR(
          spiller.AwaitRoom(reclaimer, std::move(need), [&] { return stop.stop_requested(); }));
      hold = allocate();
    }
    TD_RETURN_IF_ERROR(hold.status());
    hold->storage()->NoteUse(Clock::now());
    TD_RETURN_IF_ERROR(ReadTensor(*next->file, entry, spiller.device(), hold->memory(), stop));
    tensors[entry.key] = {std::make_shared<Shape>(entry.shape), StorageRef(hold->storage())};
  }
  return tensors;
}

}  // namespace

absl::StatusOr<StoredTensors> LoadWeights(const ServiceOptions& options, const std::string& file,
                                          Spiller& spiller, Reclaimer reclaimer,
                                          std::stop_token stop) {
  absl::StatusOr<StoredTensors> tensors = LoadCheckpoint(options, file, spiller, reclaimer, stop);
  if (tensors.ok()) return tensors;
  return absl::Status(tensors.status().code(), absl::StrCat("weights file ", wire::Quoted(file),
                                                            ": ", tensors.status().message()));
}

}  // namespace tensord::server
