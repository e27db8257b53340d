// Descriptors, Unix sockets and shared mappings, in portable POSIX.
#pragma once

#include <absl/status/statusor.h>
#include <sys/un.h>

#include <chrono>
#include <cstddef>
#include <span>
#include <string>
#include <utility>

#include "core/base/file.h"

namespace tensord::wire {

inline constexpr size_t kMaxSocketPath = sizeof(sockaddr_un::sun_path) - 1;

// "what: the text of errno".
absl::Status ErrnoError(absl::StatusCode code, const std::string& what);

// Stream sockets that child processes do not inherit.
absl::StatusOr<FileDescriptor> ConnectUnix(const std::string& path);
absl::StatusOr<FileDescriptor> ListenUnix(const std::string& path);
absl::StatusOr<std::pair<FileDescriptor, FileDescriptor>> SocketPair();

// Never raises SIGPIPE.
bool SendAll(int socket, std::span<const std::byte> bytes);
bool WaitUntilReadable(int fd, std::chrono::milliseconds timeout);

// Pass one descriptor over a Unix socket.
bool SendDescriptor(int socket, int fd);
FileDescriptor ReceiveDescriptor(int socket);

// A whole file, mapped for reading and writing and shared with other processes.
class Mapping {
 public:
  static absl::StatusOr<Mapping> Of(int fd);
  Mapping() = default;
  Mapping(Mapping&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}
  Mapping& operator=(Mapping&& other) noexcept {
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~Mapping();

  std::span<std::byte> bytes() const { return bytes_; }

 private:
  std::span<std::byte> bytes_;
};

// Beside each of its Unix sockets the daemon listens on this one. A client sends its session's name
// and a newline, and receives the descriptor of the session's shared memory.
inline std::string SharedMemorySocket(const std::string& path) { return path + ".shm"; }

}  // namespace tensord::wire
