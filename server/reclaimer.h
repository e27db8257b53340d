#pragma once

#include <absl/status/status.h>

#include <cstdint>
#include <thread>

#include "backends/device.h"
#include "server/options.h"

namespace tensord::server {

// Takes memory back for someone who is short of it.
class Reclaimer {
 public:
  virtual ~Reclaimer() = default;

  // Whether to try again, after the device's next turn, what gave `failure` when it asked for
  // `bytes`. The caller must hold no lock.
  bool ShouldRetry(const absl::Status& failure, const backends::Device& device, int64_t bytes) {
    return absl::IsResourceExhausted(failure) && bytes <= device.info().memory_limit_bytes &&
           ReclaimFrom(device);
  }

  // The same as a loop, for a thread that is not the device's executor.
  template <typename Attempt>
  auto Retry(const backends::Device& device, int64_t bytes, const Attempt& attempt) {
    while (true) {
      auto result = attempt();
      if (!ShouldRetry(result.status(), device, bytes)) return result;
      std::this_thread::sleep_for(kCancelPollInterval);
    }
  }

 private:
  // False if there is nothing left to take.
  virtual bool ReclaimFrom(const backends::Device& device) = 0;
};

}  // namespace tensord::server
