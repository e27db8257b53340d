// The tensors of one queue that are still being filled from outside the queues.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <set>
#include <utility>
#include <vector>

#include "server/runtime/buffer.h"

namespace tensord::server {

// Thread-safe. A waiter costs the same however many tensors it waits for.
class PendingWrites : public std::enable_shared_from_this<PendingWrites> {
 public:
  void Add(Buffer& buffer) {
    uint64_t serial = 0;
    {
      const MutexLock lock(mutex_);
      serial = *open_.insert(open_.end(), ++last_serial_);
    }
    buffer.OnSet([self = shared_from_this(), serial](const auto&) { self->Remove(serial); });
  }

  // Keeps `join` until the tensors that were added before now are set.
  void Hold(const std::shared_ptr<Join>& join) {
    const MutexLock lock(mutex_);
    if (!open_.empty()) waiters_.emplace_back(last_serial_, join);
  }

 private:
  void Remove(uint64_t serial) {
    std::vector<std::shared_ptr<Join>> released;  // After the lock.
    const MutexLock lock(mutex_);
    open_.erase(serial);
    while (!waiters_.empty() && (open_.empty() || waiters_.front().first < *open_.begin())) {
      released.push_back(std::move(waiters_.front().second));
      waiters_.pop_front();
    }
  }

  Mutex mutex_;
  uint64_t last_serial_ ABSL_GUARDED_BY(mutex_) = 0;
  std::set<uint64_t> open_ ABSL_GUARDED_BY(mutex_);
  std::deque<std::pair<uint64_t, std::shared_ptr<Join>>> waiters_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tensord::server
