// Takes memory back for a session that is short of it.
#pragma once

#include <absl/status/status.h>

#include <cstdint>
#include <thread>

#include "backends/device.h"
#include "server/options.h"

namespace tensord::server {

class ReclaimSource {
 public:
  virtual ~ReclaimSource() = default;
  // Frees some of the device's memory, but none of that session's. False if there is none to take.
  virtual bool ReclaimFor(uint64_t session_number, const backends::Device& device) = 0;
};

// A cheap value, which may outlive its session.
class Reclaimer {
 public:
  Reclaimer(ReclaimSource& source, uint64_t session_number)
      : source_(&source), session_number_(session_number) {}

  // Whether to try again, after the device's next turn, what gave `failure` when it asked for
  // `bytes`. The caller must hold no lock.
  bool ShouldRetry(const absl::Status& failure, const backends::Device& device,
                   int64_t bytes) const {
    return absl::IsResourceExhausted(failure) && bytes <= device.info().memory_limit_bytes &&
           source_->ReclaimFor(session_number_, device);
  }

  // The same as a loop, for a thread that is not the device's executor.
  template <typename Attempt>
  auto Retry(const backends::Device& device, int64_t bytes, const Attempt& attempt) const {
    while (true) {
      auto result = attempt();
      if (!ShouldRetry(result.status(), device, bytes)) return result;
      std::this_thread::sleep_for(kCancelPollInterval);
    }
  }

 private:
  ReclaimSource* source_;
  uint64_t session_number_;
};

}  // namespace tensord::server
