#include "server/store/file_io.h"

#include <absl/strings/str_cat.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <system_error>

#include "core/base/status_macros.h"
#include "proto/wire/protocol.h"
#include "proto/wire/transport.h"
#include "state.pb.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace tensord::server {
namespace {

absl::Status SyncFolderOf(const std::string& path) {
  return Sync(std::filesystem::path(path).parent_path());
}

absl::Status WriteAndRename(const std::string& unfinished, const std::string& path,
                            const std::string& contents) {
  TD_ASSIGN_OR_RETURN(const FileDescriptor file,
                      OpenFile(unfinished, O_WRONLY | O_CREAT | O_TRUNC));
  TD_RETURN_IF_ERROR(WriteAll(file.get(), unfinished, 0, wire::AsBytes(contents)));
  if (fsync(file.get()) != 0) return DiskError("write", unfinished);
  if (rename(unfinished.c_str(), path.c_str()) != 0) return DiskError("replace", path);
  return SyncFolderOf(path);
}

}  // namespace

uint64_t Checksum(std::span<const std::byte> bytes) {
  return XXH3_64bits(bytes.data(), bytes.size());
}

absl::Status DiskError(const char* action, const std::string& path) {
  const int error = errno;
  const bool is_full = error == ENOSPC || error == EDQUOT || error == EFBIG;
  return {is_full ? absl::StatusCode::kResourceExhausted : absl::StatusCode::kFailedPrecondition,
          absl::StrCat("cannot ", action, " '", wire::Printable(path),
                       "': ", std::generic_category().message(error))};
}

absl::Status Damaged(const std::string& path, const std::string& cause) {
  return absl::DataLossError(absl::StrCat("'", wire::Printable(path), "' is damaged: ", cause));
}

absl::StatusOr<FileDescriptor> OpenFile(const std::string& path, int flags) {
  FileDescriptor file(open(path.c_str(), flags | O_CLOEXEC, S_IRUSR | S_IWUSR));
  if (!file.valid()) return DiskError("open", path);
  return file;
}

absl::Status ReadAll(int file, const std::string& path, int64_t offset, std::span<std::byte> out) {
  while (!out.empty()) {
    const ssize_t count = pread(file, out.data(), out.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return DiskError("read", path);
    if (count == 0) return Damaged(path, "it ends too soon");
    out = out.subspan(count);
    offset += count;
  }
  return {};
}

absl::Status WriteAll(int file, const std::string& path, int64_t offset,
                      std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t count = pwrite(file, bytes.data(), bytes.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return DiskError("write", path);
    bytes = bytes.subspan(count);
    offset += count;
  }
  return {};
}

absl::Status Sync(const std::string& path) {
  TD_ASSIGN_OR_RETURN(const FileDescriptor file, OpenFile(path, O_RDONLY));
  return fsync(file.get()) == 0 ? absl::OkStatus() : DiskError("write", path);
}

absl::Status ReplaceFile(const std::string& path, const std::string& contents) {
  const std::string unfinished = path + kUnfinishedSuffix;
  absl::Status status = WriteAndRename(unfinished, path, contents);
  if (!status.ok()) unlink(unfinished.c_str());
  return status;
}

absl::Status RemoveFile(const std::string& path) {
  if (unlink(path.c_str()) != 0 && errno != ENOENT) return DiskError("remove", path);
  return SyncFolderOf(path);
}

absl::Status WriteRecord(const std::string& path, const google::protobuf::Message& record) {
  state::Envelope envelope;
  envelope.set_version(kStateVersion);
  std::string contents;
  const bool fits = record.SerializeToString(envelope.mutable_record());
  envelope.set_checksum(Checksum(wire::AsBytes(envelope.record())));
  if (!fits || !envelope.SerializeToString(&contents)) {
    return absl::ResourceExhaustedError("its record would take more than 2 GiB");
  }
  return ReplaceFile(path, contents);
}

absl::Status ReadRecord(const std::string& path, google::protobuf::Message& record) {
  TD_ASSIGN_OR_RETURN(const std::string contents, ReadWholeFile(path));
  state::Envelope envelope;
  if (!envelope.ParseFromString(contents) || envelope.version() != kStateVersion ||
      envelope.checksum() != Checksum(wire::AsBytes(envelope.record())) ||
      !record.ParseFromString(envelope.record())) {
    return Damaged(path, "it does not match its checksum");
  }
  return {};
}

}  // namespace tensord::server
