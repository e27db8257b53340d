#include "client/host/byte_stream.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "core/base/status_macros.h"

namespace tensord::host {

absl::StatusOr<std::shared_ptr<const InputFile>> InputFile::Open(const std::string& path) {
  struct stat info;
  if (stat(path.c_str(), &info) != 0) return FileError("read", path);
  auto file = std::make_shared<InputFile>();
  if (S_ISREG(info.st_mode) || S_ISCHR(info.st_mode)) {  // A device may have no end.
    file->descriptor_ = FileDescriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC));
    if (!file->descriptor_.valid()) return FileError("read", path);
    file->size_ = info.st_size;
  } else {
    TD_ASSIGN_OR_RETURN(file->piped_, ReadWholeFile(path));
    file->size_ = std::ssize(file->piped_);
  }
  return file;
}

absl::Status InputFile::Read(int64_t offset, std::span<std::byte> out) const {
  constexpr size_t kMostAtOnce = size_t{1} << 30;  // Some systems refuse more than INT_MAX.
  const auto truncated = [] { return absl::InvalidArgumentError("it is truncated"); };
  if (std::ssize(out) > size_ - offset) return truncated();
  if (!descriptor_.valid()) {
    piped_.copy(reinterpret_cast<char*>(out.data()), out.size(), offset);
    return {};
  }
  while (!out.empty()) {
    const ssize_t count =
        pread(descriptor_.get(), out.data(), std::min(out.size(), kMostAtOnce), offset);
    if (count == 0) return truncated();
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return absl::ErrnoToStatus(errno, "cannot read it");
    out = out.subspan(count);
    offset += count;
  }
  return {};
}

ByteStream InputFile::StreamFrom(int64_t start) const {
  return {size_ - start, [this, start](int64_t offset, std::span<std::byte> out) {
            return Read(start + offset, out);
          }};
}

}  // namespace tensord::host
