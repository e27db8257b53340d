// The last way to find memory or quota for a session: ending sessions whose clients have gone.
#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <memory>
#include <stop_token>
#include <string>
#include <utility>

#include "backends/device.h"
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
  bool is_empty() const { return missing.empty() && makes_room == nullptr; }
  bool IsMetBy(const Ending& ending) const;

  Amounts missing;
  std::string what;  // Completes "another session needed its ".
  // Set if it lacks room for tensors, which all tenants share. That is no mere amount: a place to
  // spill to helps only if whole tensors fit there.
  std::function<bool(const Ending&)> makes_room;
};

// In both calls `since` is when the request first failed. The caller must hold no lock.
class ReclaimSource {
 public:
  virtual ~ReclaimSource() = default;
  // Ends absent sessions, but only if that frees all that is missing. `measure` is called at most
  // once. Clients that left after `since` are not waited for.
  virtual Retry Reclaim(uint64_t asking_session, Clock::time_point since,
                        const std::function<Shortage()>& measure) = 0;
  // Lets the running executions of absent clients go on for a moment, so that they give back the
  // device's memory. After the grace time it stops the one that holds most.
  virtual void HurryAbsentWork(const backends::Device& device, Clock::time_point since,
                               int64_t missing_bytes) = 0;
};

// A session as it asks for room. It is a cheap value, which may outlive its session.
class Reclaimer {
 public:
  struct Demand {
    const Quota* quota;  // Null demands nothing.
    int64_t amount;
  };

  Reclaimer(ReclaimSource& source, std::shared_ptr<SessionHoldings> holdings)
      : source_(&source), holdings_(std::move(holdings)) {}

  ReclaimSource& source() const { return *source_; }
  const std::shared_ptr<SessionHoldings>& holdings() const { return holdings_; }
  backends::MemoryAccount& AccountOn(const backends::Device& device) const {
    return holdings_->AccountOn(device);
  }

  // Blocks until all the demands fit, or it is clear that ending sessions would not make them. The
  // caller must hold no lock.
  void MakeRoom(std::initializer_list<Demand> demands, const std::stop_token& stop = {}) const;

 private:
  ReclaimSource* source_;
  std::shared_ptr<SessionHoldings> holdings_;
};

// What must be given back before all the demands fit.
Shortage ShortageOf(std::initializer_list<Reclaimer::Demand> demands);
// Blocks until `measure` finds nothing missing, or `source` can do no more about it.
void MakeRoom(ReclaimSource& source, uint64_t asking_session,
              const std::function<Shortage()>& measure);

}  // namespace tensord::server
