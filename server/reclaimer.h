// Finds device memory for a session: at its tenant's cost, and if need be from its other sessions.
#pragma once

#include <absl/status/statusor.h>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <thread>

#include "backends/device.h"
#include "server/options.h"
#include "server/quota.h"

namespace tensord::server {

class ReclaimSource {
 public:
  virtual ~ReclaimSource() = default;
  virtual backends::MemoryAccount& AccountOn(const backends::Device& device) = 0;
  // Frees some of the device's memory, but none of that session's. False if there is none to take.
  virtual bool ReclaimFor(uint64_t session_number, const backends::Device& device) = 0;
  virtual void MakeRoomIn(const Quota& quota) = 0;
};

// A cheap value, which may outlive its session.
class Reclaimer {
 public:
  Reclaimer(ReclaimSource& source, uint64_t session_number)
      : source_(&source), session_number_(session_number) {}

  backends::MemoryAccount& AccountOn(const backends::Device& device) const {
    return source_->AccountOn(device);
  }

  absl::StatusOr<std::unique_ptr<backends::Memory>> Allocate(backends::Device& device,
                                                             int64_t bytes) const {
    return device.Allocate(bytes, &AccountOn(device));
  }

  // While one of the tenant's quotas is full, ends its disconnected sessions that hold some of it.
  // The caller must hold no lock.
  void MakeRoomIn(const Quota& quota) const {
    if (quota.full()) source_->MakeRoomIn(quota);
  }

  // The most that the tenant could have.
  int64_t LimitOn(const backends::Device& device) const {
    return std::min(device.info().memory_limit_bytes, AccountOn(device).quota_bytes.load());
  }

  // Whether to try again, after the device's next turn, what gave `failure` when it asked for
  // `bytes`. The caller must hold no lock.
  bool ShouldRetry(const absl::Status& failure, const backends::Device& device,
                   int64_t bytes) const {
    return absl::IsResourceExhausted(failure) && bytes <= LimitOn(device) &&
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
