// Counters of what a tenant has used. Any thread may change and read them.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>

#include "backends/device.h"

namespace tensord::server {

using Clock = std::chrono::steady_clock;

class StorageList;

struct DeviceUsage {
  std::shared_ptr<StorageList> storages;  // Of all tenants. Constant.
  backends::MemoryAccount memory;
  // Of its tensors that are not on the device.
  std::atomic<int64_t> host_bytes = 0;
  std::atomic<int64_t> disk_bytes = 0;
  std::atomic<int64_t> queued_steps = 0;
  std::atomic<int64_t> executions = 0;
  std::atomic<double> flops = 0;
  std::atomic<int64_t> busy_nanoseconds = 0;
};

// The bytes of tensors.
struct Traffic {
  std::atomic<int64_t> uploaded = 0;
  std::atomic<int64_t> downloaded = 0;
};

}  // namespace tensord::server
