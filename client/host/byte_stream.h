// Sources of bytes, whose sizes are known before they are read.
#pragma once

#include <absl/status/statusor.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "core/base/file.h"

namespace tensord::host {

// Read once, from start to end.
class ByteStream {
 public:
  // Fills `out` with the bytes that follow the first `offset`.
  using Reader = std::function<absl::Status(int64_t offset, std::span<std::byte> out)>;

  ByteStream(int64_t size, Reader reader) : size_(size), reader_(std::move(reader)) {}

  int64_t remaining() const { return size_ - offset_; }
  absl::Status Read(std::span<std::byte> out) {
    return reader_(std::exchange(offset_, offset_ + std::ssize(out)), out);
  }

 private:
  int64_t size_;
  int64_t offset_ = 0;
  Reader reader_;
};

// A regular file, or all that came through a pipe.
class InputFile {
 public:
  static absl::StatusOr<std::shared_ptr<const InputFile>> Open(const std::string& path);

  int64_t size() const { return size_; }
  // Not valid for a pipe, whose bytes are `piped`.
  const FileDescriptor& descriptor() const { return descriptor_; }
  const std::string& piped() const { return piped_; }

  absl::Status Read(int64_t offset, std::span<std::byte> out) const;
  // The stream must not outlive this file.
  ByteStream StreamFrom(int64_t start) const;

 private:
  FileDescriptor descriptor_;
  std::string piped_;
  int64_t size_ = 0;
};

inline std::string_view AsText(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

}  // namespace tensord::host
