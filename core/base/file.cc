#include "core/base/file.h"

#include <absl/strings/str_cat.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <random>

#include "core/base/status_macros.h"

namespace tensord {
namespace {

// Some systems refuse to move more than INT_MAX bytes in one call.
constexpr size_t kMaxBytesPerCall = size_t{1} << 30;

std::string HiddenPathFor(const std::string& path) {
  const size_t name_start = path.rfind('/') + 1;  // Zero if there is no slash.
  // The name is not part of it, as it may already be as long as a name can be.
  std::random_device random;
  return absl::StrCat(path.substr(0, name_start), ".tensord-", absl::Hex(random()),
                      absl::Hex(random()));
}

bool WriteAll(const FileDescriptor& file, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = write(file.get(), bytes.data(), std::min(bytes.size(), kMaxBytesPerCall));
    if (count < 0 && errno != EINTR) return false;
    if (count > 0) bytes.remove_prefix(count);
  }
  return true;
}

}  // namespace

FileDescriptor::~FileDescriptor() {
  if (valid()) close(number_);
}

absl::Status FileError(std::string_view action, const std::string& path) {
  const int number = errno;
  return absl::ErrnoToStatus(number, absl::StrCat("cannot ", AbslView(action), " '", path, "'"));
}

absl::StatusOr<std::string> ReadWholeFile(const std::string& path) {
  const FileDescriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat info;
  if (!file.valid() || fstat(file.get(), &info) != 0) return FileError("read", path);
  std::string bytes(info.st_size + 512, '\0');  // Pipes report no size.
  for (size_t size = 0;;) {
    if (size == bytes.size()) bytes.resize(2 * size);
    const ssize_t count =
        read(file.get(), bytes.data() + size, std::min(bytes.size() - size, kMaxBytesPerCall));
    if (count < 0 && errno != EINTR) return FileError("read", path);
    if (count > 0) size += count;
    if (count == 0) {
      bytes.resize(size);
      return bytes;
    }
  }
}

absl::StatusOr<PendingFile> PendingFile::Write(std::string path,
                                               const std::vector<std::string_view>& parts) {
  if (struct stat info; stat(path.c_str(), &info) == 0 && !S_ISREG(info.st_mode)) {
    return absl::FailedPreconditionError(
        absl::StrCat("cannot write '", path, "': it exists, and is not a regular file"));
  }
  PendingFile pending(std::move(path));
  std::string hidden_path = HiddenPathFor(pending.path_);
  const FileDescriptor file(
      open(hidden_path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (!file.valid()) return FileError("write", pending.path_);
  pending.hidden_path_ = std::move(hidden_path);
  for (const std::string_view part : parts) {
    if (!WriteAll(file, part)) return FileError("write", pending.path_);
  }
  return pending;
}

PendingFile::~PendingFile() {
  if (!hidden_path_.empty()) unlink(hidden_path_.c_str());
}

absl::Status PendingFile::Commit() {
  if (std::rename(hidden_path_.c_str(), path_.c_str()) != 0) return FileError("write", path_);
  hidden_path_.clear();
  return absl::OkStatus();
}

}  // namespace tensord
