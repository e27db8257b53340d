// Memory that a session shares with a client on the same machine. This part needs Linux.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <span>

#include "core/base/mutex.h"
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
  // For a session that no call is using. From now on At gives UNAVAILABLE, upon which a client
  // sends its bytes through the socket.
  void Drop();

 private:
  Quota& segments_;
  Mutex mutex_;
  Quota::Ticket ticket_ ABSL_GUARDED_BY(mutex_);
  FileDescriptor fd_ ABSL_GUARDED_BY(mutex_);
  wire::Mapping mapping_ ABSL_GUARDED_BY(mutex_);
  bool is_dropped_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace tensord::server
