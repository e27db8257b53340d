// Tensors, as the daemon holds them.
#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <utility>

#include "server/runtime/executor.h"
#include "server/runtime/promise.h"
#include "server/runtime/storage.h"
#include "tensord/shape.h"

namespace tensord::server {

// What a tensor's handle names. It is set once all work that writes the storage has been issued.
struct Buffer : Promise<StorageRef> {
  Buffer(std::shared_ptr<const Shape> array, backends::Device& owner)
      : shape(std::move(array)), device(owner) {}

  // Of a buffer that is set. It takes no StorageRef, and so keeps nothing from being donated.
  absl::StatusOr<std::shared_ptr<Storage>> storage() const ABSL_LOCKS_EXCLUDED(mutex_) {
    const MutexLock lock(mutex_);
    if (!outcome_->ok()) return outcome_->status();
    return (*outcome_)->get();
  }

  const std::shared_ptr<const Shape> shape;
  backends::Device& device;
  // While this is not zero, a reader must queue behind the executions that may consume it.
  std::atomic<int32_t> queued_donations = 0;
  // These are guarded by the session's lock. The work that it is waiting for, if any:
  WorkQueue* producer_queue = nullptr;
  uint64_t producer_serial = 0;
  // If the daemon makes it as a copy in another layout: of what.
  std::weak_ptr<Buffer> original;
};

using BufferPtr = std::shared_ptr<Buffer>;

// A computed tensor that belongs to no session.
struct StoredTensor {
  std::shared_ptr<const Shape> shape;
  StorageRef storage;
};

using StoredTensors = std::map<std::string, StoredTensor>;

}  // namespace tensord::server
