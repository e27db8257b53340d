// Memory that a session shares with a client on the same machine. This part needs Linux.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <mutex>
#include <span>

#include "proto/wire/posix.h"
#include "server/runtime/quota.h"

namespace tensord::server {

// The daemon makes the segment and seals its size, so no client can make an access to it fault. It
// holds only tensors' bytes, so a client who rewrites it harms only its own values. Thread-safe.
class SharedSegment {
 public:
  explicit SharedSegment(Quota& segments) : segments_(segments) {}

  // Makes the segment if this is the first call, and passes it over `socket`.
  absl::Status SendTo(int socket);
  // Fails if the range is not inside the segment, or there is none.
  absl::StatusOr<std::span<std::byte>> At(int64_t offset, int64_t size);

 private:
  Quota& segments_;
  std::mutex mutex_;
  Quota::Ticket ticket_;
  FileDescriptor fd_;
  wire::Mapping mapping_;
};

}  // namespace tensord::server
