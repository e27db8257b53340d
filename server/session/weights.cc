#include "server/session/weights.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <vector>

#include "core/base/status_macros.h"
#include "core/formats/safetensors.h"
#include "proto/wire/posix.h"
#include "proto/wire/protocol.h"

namespace tensord::server {
namespace {

namespace fs = std::filesystem;

struct WeightsFile {
  FileDescriptor fd;
  int64_t size = 0;
};

absl::StatusOr<fs::path> ResolveInside(const std::string& folder, const std::string& file) {
  const fs::path relative(file);
  absl::Status outside =
      absl::PermissionDeniedError("the name must be relative, and stay inside --weights-dir");
  if (relative.is_absolute() || std::ranges::count(relative, fs::path("..")) > 0 ||
      file.find('\0') != std::string::npos) {
    return outside;
  }
  std::error_code error;
  const fs::path root = fs::canonical(folder, error);
  fs::path resolved = error ? fs::path() : fs::canonical(root / relative, error);
  if (error) return absl::NotFoundError(error.message());
  if (std::ranges::mismatch(root, resolved).in1 != root.end()) return outside;
  return resolved;
}

absl::StatusOr<WeightsFile> OpenInside(const std::string& folder, const std::string& file) {
  TD_ASSIGN_OR_RETURN(const fs::path path, ResolveInside(folder, file));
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

absl::StatusOr<StoredTensors> LoadFile(const ServiceOptions& options, const std::string& name,
                                       Spiller& spiller, Reclaimer reclaimer,
                                       const std::stop_token& stop) {
  if (options.weights_dir.empty()) {
    return absl::FailedPreconditionError("the daemon was started without --weights-dir");
  }
  TD_ASSIGN_OR_RETURN(const WeightsFile file, OpenInside(options.weights_dir, name));
  TD_ASSIGN_OR_RETURN(const std::vector<SafetensorsEntry> entries, ReadIndex(file));
  StoredTensors tensors;
  for (auto entry = entries.begin(); entry != entries.end(); ++entry) {
    const auto allocate = [&] {
      return Storage::Allocate(reclaimer.holdings(), spiller.device(), entry->shape.byte_size());
    };
    absl::StatusOr<Hold> hold = allocate();
    while (absl::IsResourceExhausted(hold.status())) {
      // Nothing gives way for one tensor unless all the rest then fit too.
      Need need = {.failure = hold.status()};
      for (auto rest = entry; rest != entries.end(); ++rest)
        need.new_blocks.push_back(rest->shape.byte_size());
      TD_RETURN_IF_ERROR(
          spiller.AwaitRoom(reclaimer, std::move(need), [&] { return stop.stop_requested(); }));
      hold = allocate();
    }
    TD_RETURN_IF_ERROR(hold.status());
    hold->storage()->NoteUse(Clock::now());
    TD_RETURN_IF_ERROR(ReadTensor(file, *entry, spiller.device(), hold->memory(), stop));
    tensors[entry->key] = {std::make_shared<Shape>(entry->shape), StorageRef(hold->storage())};
  }
  return tensors;
}

}  // namespace

absl::StatusOr<StoredTensors> LoadWeights(const ServiceOptions& options, const std::string& file,
                                          Spiller& spiller, Reclaimer reclaimer,
                                          std::stop_token stop) {
  absl::StatusOr<StoredTensors> tensors = LoadFile(options, file, spiller, reclaimer, stop);
  if (tensors.ok()) return tensors;
  return absl::Status(tensors.status().code(), absl::StrCat("weights file ", wire::Quoted(file),
                                                            ": ", tensors.status().message()));
}

}  // namespace tensord::server
