// Memory that a session shares with a client on the same machine. This part needs Linux.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <thread>

#include "proto/posix.h"

namespace tensord::server {

// The daemon makes the segment and seals its size, so no client can make an access to it fault. It
// holds only tensors' bytes, so a client who rewrites it harms only its own values. Thread-safe.
class SharedSegment {
 public:
  // Makes the segment if this is the first call, and passes it over `socket`.
  absl::Status SendTo(int socket);
  // Fails if the range is not inside the segment, or there is none.
  absl::StatusOr<std::span<std::byte>> At(int64_t offset, int64_t size);

 private:
  std::mutex mutex_;
  FileDescriptor fd_;
  wire::Mapping mapping_;
};

// Hands out segments on the socket beside one of the daemon's: see wire::SharedMemorySocket.
class SharedMemoryListener {
 public:
  // `grant` is given a session's name and the socket of the client who sent it.
  using Grant = std::function<absl::Status(const std::string& session, int socket)>;

  static absl::StatusOr<std::unique_ptr<SharedMemoryListener>> Start(const std::string& path,
                                                                     Grant grant);
  SharedMemoryListener(std::string path, FileDescriptor socket, Grant grant);
  ~SharedMemoryListener();

 private:
  void AcceptUntilClosed();

  const std::string path_;
  const FileDescriptor socket_;
  const Grant grant_;
  std::thread thread_;
};

}  // namespace tensord::server
