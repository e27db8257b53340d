#include "server/session/shared_memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <utility>

#include "core/base/status_macros.h"
#include "server/session/transfers.h"

namespace tensord::server {
namespace {

// Only the pages that are used take memory.
constexpr int64_t kSegmentBytes = int64_t{64} << 20;

absl::Status Dropped() { return absl::UnavailableError("the session no longer has shared memory"); }

}  // namespace

absl::Status SharedSegment::SendTo(int socket) {
  const MutexLock lock(mutex_);
  if (is_dropped_) return Dropped();
  if (!fd_.valid()) {
    TD_ASSIGN_OR_RETURN(Quota::Ticket ticket, segments_.TakeOne());
    FileDescriptor fd(memfd_create("tensord", MFD_CLOEXEC | MFD_ALLOW_SEALING));
    if (!fd.valid() || ftruncate(fd.get(), kSegmentBytes) != 0 ||
        fcntl(fd.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
      return wire::ErrnoError(absl::StatusCode::kResourceExhausted, "cannot make shared memory");
    }
    TD_ASSIGN_OR_RETURN(mapping_, wire::Mapping::Of(fd.get()));
    fd_ = std::move(fd);
    ticket_ = std::move(ticket);
  }
  if (wire::SendDescriptor(socket, fd_.get())) return {};
  return wire::ErrnoError(absl::StatusCode::kUnavailable, "cannot pass the descriptor");
}

absl::StatusOr<std::span<std::byte>> SharedSegment::At(int64_t offset, int64_t size) {
  const MutexLock lock(mutex_);
  if (is_dropped_) return Dropped();
  TD_RETURN_IF_ERROR(
      CheckRange(offset, size, std::ssize(mapping_.bytes()), "the session's shared memory"));
  return mapping_.bytes().subspan(offset, size);
}

void SharedSegment::Drop() {
  const MutexLock lock(mutex_);
  is_dropped_ = true;
  mapping_ = {};
  fd_ = FileDescriptor();
  ticket_.reset();
}

}  // namespace tensord::server
