// Tensors, as the daemon holds them.
#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <utility>

#include "backends/device.h"
#include "server/runtime/executor.h"
#include "server/runtime/promise.h"
#include "tensord/shape.h"

namespace tensord::server {

using backends::Memory;
using MemoryPromise = Promise<Memory>;

// What a tensor's handle names. It is set once all work that writes the memory has been issued.
// Whoever then holds a pointer to the memory keeps it from being overwritten by a donation.
struct Buffer : MemoryPromise {
  Buffer(std::shared_ptr<const Shape> array, backends::Device& owner)
      : shape(std::move(array)), device(owner) {}

  // Sets it to memory that was filled from outside the device. Pointers that the writers still
  // have do not count as holding it.
  void SetFilled(const std::shared_ptr<Memory>& memory) {
    // A weak pointer keeps the deleter, which must not keep the memory.
    Set(std::shared_ptr<Memory>(memory.get(), [kept = memory](Memory*) mutable { kept.reset(); }));
  }

  const std::shared_ptr<const Shape> shape;
  backends::Device& device;
  // While this is not zero, a reader must queue behind the executions that may consume it.
  std::atomic<int32_t> queued_donations = 0;
  // The task that it is waiting for, if any. Guarded by the session's lock.
  WorkQueue* producer_queue = nullptr;
  uint64_t producer_serial = 0;
};

// A computed tensor that belongs to no session.
struct StoredTensor {
  std::shared_ptr<const Shape> shape;
  backends::Device* device = nullptr;
  std::shared_ptr<Memory> memory;
};

using StoredTensors = std::map<std::string, StoredTensor>;

}  // namespace tensord::server
