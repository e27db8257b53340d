// Files and descriptors, on any POSIX system. Errors name the path and the cause.
#pragma once

#include <absl/status/statusor.h>

#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace tensord {

// Closes a descriptor when it goes.
class FileDescriptor {
 public:
  explicit FileDescriptor(int number = -1) : number_(number) {}
  FileDescriptor(FileDescriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  FileDescriptor& operator=(FileDescriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~FileDescriptor();

  int get() const { return number_; }
  bool valid() const { return number_ >= 0; }

 private:
  int number_;
};

// "cannot ACTION 'PATH': cause", from errno.
absl::Status FileError(std::string_view action, const std::string& path);

// Also reads pipes.
absl::StatusOr<std::string> ReadWholeFile(const std::string& path);

// A file that appears at its path whole, or not at all.
class PendingFile {
 public:
  // Writes the parts, one after another, under a hidden name in the path's folder. Fails if the
  // path is taken by anything but a regular file.
  static absl::StatusOr<PendingFile> Write(std::string path,
                                           const std::vector<std::string_view>& parts);
  PendingFile(PendingFile&& other) noexcept
      : path_(std::move(other.path_)), hidden_path_(std::exchange(other.hidden_path_, {})) {}
  ~PendingFile();

  // Replaces whatever file is at the path.
  absl::Status Commit();

 private:
  explicit PendingFile(std::string path) : path_(std::move(path)) {}

  std::string path_;
  std::string hidden_path_;  // Empty when there is nothing to remove.
};

}  // namespace tensord
