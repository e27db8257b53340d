// Counters of what a tenant has used. Any thread may change and read them.
#pragma once

#include <atomic>
#include <cstdint>

#include "backends/device.h"

namespace tensord::server {

struct DeviceUsage {
  backends::MemoryAccount memory;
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
