// Finds memory and quota for a session: at its tenant's cost, and if need be by ending the tenant's
// sessions whose clients have gone.
#pragma once

#include <absl/status/statusor.h>

#include <chrono>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <thread>
#include <utility>

#include "backends/device.h"
#include "server/runtime/executor.h"
#include "server/runtime/holdings.h"
#include "server/runtime/options.h"
#include "server/runtime/quota.h"

namespace tensord::server {

// Whether a request that lacked something should try again.
enum class Retry : uint8_t {
  kNever,
  kNow,
  kLater,  // An absent client may yet return, or a session that has ended is still letting go.
};

// What one request lacks.
struct Shortage {
  Amounts missing;
  std::string what;  // Completes "another session needed its ".
};

class ReclaimSource {
 public:
  virtual ~ReclaimSource() = default;
  // Ends absent sessions, but only if that frees all that is missing. `measure` is called at most
  // once. `since` is when the request first failed: clients that left later are not waited for.
  virtual Retry Reclaim(uint64_t asking_session, Clock::time_point since,
                        const std::function<Shortage()>& measure) = 0;
  // Wakes the queue when it is time to try again, after Retry::kLater.
  virtual void WakeLater(std::weak_ptr<WorkQueue> queue) = 0;
};

// What one request remembers between its attempts to find memory.
struct MemoryAttempts {
  std::optional<Clock::time_point> first_failure;
  bool failed_with_room = false;  // The last one failed although the counts showed enough room.
};

// A cheap value, which may outlive its session. Whoever may end sessions through it must hold no
// lock.
class Reclaimer {
 public:
  struct Demand {
    const Quota* quota;  // Null demands nothing.
    int64_t amount;
  };

  Reclaimer(ReclaimSource& source, std::shared_ptr<SessionHoldings> holdings)
      : source_(&source), holdings_(std::move(holdings)) {}

  const std::shared_ptr<SessionHoldings>& holdings() const { return holdings_; }
  backends::MemoryAccount& AccountOn(const backends::Device& device) const {
    return holdings_->AccountOn(device);
  }

  // One attempt, which ends no session.
  absl::StatusOr<std::shared_ptr<backends::Memory>> Allocate(backends::Device& device,
                                                             int64_t bytes) const {
    return holdings_->Allocate(device, bytes);
  }

  // Blocks until all the demands fit, or it is clear that ending sessions would not make them.
  void MakeRoom(std::initializer_list<Demand> demands, const std::stop_token& stop = {}) const;

  // For a task that asked for `needed` and got `failure`. Gives what its Run should return in order
  // to try again, or nothing if it must fail.
  std::optional<Progress> RetryInLane(WorkQueue& queue, const absl::Status& failure,
                                      const backends::Device& device, MemorySize needed,
                                      MemoryAttempts& attempts) const;

  // The same as a loop, for a thread that is not the device's executor.
  template <typename Attempt>
  auto KeepTrying(const backends::Device& device, MemorySize needed, const std::stop_token& stop,
                  const Attempt& attempt) const {
    for (MemoryAttempts attempts;;) {
      auto result = attempt();
      if (stop.stop_requested()) return result;
      const Retry retry = ReclaimMemory(result.status(), device, needed, attempts);
      if (retry == Retry::kNever) return result;
      if (retry == Retry::kLater) std::this_thread::sleep_for(kCancelPollInterval);
    }
  }

 private:
  Retry ReclaimMemory(const absl::Status& failure, const backends::Device& device,
                      MemorySize needed, MemoryAttempts& attempts) const;

  ReclaimSource* source_;
  std::shared_ptr<SessionHoldings> holdings_;
};

// What must be given back before all the demands fit.
Shortage ShortageOf(std::initializer_list<Reclaimer::Demand> demands);
// Blocks until `measure` finds nothing missing, or `source` can do no more about it.
void MakeRoom(ReclaimSource& source, uint64_t asking_session,
              const std::function<Shortage()>& measure);

}  // namespace tensord::server
