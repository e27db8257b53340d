// Reading and writing the state folder's files, so that they survive a power cut. All of these
// block.
#pragma once

#include <absl/status/statusor.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "core/base/file.h"

namespace google::protobuf {
class Message;
}

namespace tensord::server {

inline constexpr uint32_t kStateVersion = 1;
// Ends the name of a file that is still being written. The next daemon removes those it finds.
inline constexpr char kUnfinishedSuffix[] = ".unfinished";

uint64_t Checksum(std::span<const std::byte> bytes);

// From errno. A full disk gives RESOURCE_EXHAUSTED.
absl::Status DiskError(const char* action, const std::string& path);
// "PATH is damaged: cause", as DATA_LOSS.
absl::Status Damaged(const std::string& path, const std::string& cause);

// A new file is private to the daemon's user.
absl::StatusOr<FileDescriptor> OpenFile(const std::string& path, int flags);
// `path` is for messages. A file that ends too soon counts as damaged.
absl::Status ReadAll(int file, const std::string& path, int64_t offset, std::span<std::byte> out);
absl::Status WriteAll(int file, const std::string& path, int64_t offset,
                      std::span<const std::byte> bytes);
// Of a file or a folder.
absl::Status Sync(const std::string& path);

// The path has its old contents or the new ones, whenever the machine stops. After success it has
// the new.
absl::Status ReplaceFile(const std::string& path, const std::string& contents);
// After success the file is gone for good.
absl::Status RemoveFile(const std::string& path);

// A message of state.proto, in its Envelope.
absl::Status WriteRecord(const std::string& path, const google::protobuf::Message& record);
absl::Status ReadRecord(const std::string& path, google::protobuf::Message& record);

}  // namespace tensord::server
