// What a tenant's sessions hold, so that the daemon can tell what ending some of them would free.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "backends/device.h"
#include "core/base/mutex.h"
#include "server/runtime/quota.h"
#include "server/runtime/usage.h"

namespace tensord::server {

// Something that can run out, by its address: a Quota, a Device for its tensors wherever they lie,
// or a MemoryAccount for a tenant's quota of those.
using Resource = const void*;
// The part of a device's memory that cannot be spilled: the constants of programs.
inline Resource ConstantsOn(const backends::Device& device) { return &device.info(); }
using Amounts = std::map<Resource, int64_t>;
// By their numbers, which count from 1.
using SessionSet = std::set<uint64_t>;
inline constexpr uint64_t kNoSession = 0;

// Who holds what, at one moment.
struct Holdings {
  // What is freed once all sessions of each set have ended.
  std::map<SessionSet, Amounts> amounts;
  // The holders of each object that may be shared. None if it outlives them all.
  std::unordered_map<const void*, SessionSet> sharers;
};

// What ending some sessions would free. Its arguments must outlive it.
class Ending {
 public:
  Ending(const Holdings& holdings, const SessionSet& ended) : holdings_(holdings), ended_(ended) {}

  int64_t AmountOf(Resource resource) const;
  // `maker` is the session that made the object.
  bool Frees(const void* object, uint64_t maker) const;

 private:
  bool EndsAll(const SessionSet& sessions) const;

  const Holdings& holdings_;
  const SessionSet& ended_;
};

// Of some blocks of device memory.
struct MemorySize {
  static MemorySize OfBlock(int64_t bytes) { return {bytes, std::max(bytes, kBufferAlignment)}; }

  // Saturates far above any device's memory.
  void operator+=(MemorySize other) {
    constexpr int64_t kMost = int64_t{1} << 61;
    bytes = std::min(bytes + std::min(other.bytes, kMost), kMost);
    charged_bytes = std::min(charged_bytes + std::min(other.charged_bytes, kMost), kMost);
  }
  void operator-=(MemorySize other) {
    bytes -= other.bytes;
    charged_bytes -= other.charged_bytes;
  }

  int64_t bytes = 0;
  int64_t charged_bytes = 0;  // What a tenant's quota counts.
};

// All that one session has taken and that has not been given back, whether a handle, queued work or
// a reply keeps it. It lives as long as any of that. Thread-safe.
class SessionHoldings : public std::enable_shared_from_this<SessionHoldings> {
 public:
  struct OnDevice {
    DeviceUsage* usage = nullptr;  // Of its tenant.
    // Of its storages, wherever they are.
    std::atomic<int64_t> bytes = 0;
    std::atomic<int64_t> charged_bytes = 0;
    // What its running executions hold.
    std::atomic<int64_t> running_bytes = 0;
    std::atomic<Clock::time_point> last_use{};
    // It has had to wait for its tensors, and keeps them until then unless it falls idle.
    std::atomic<Clock::time_point> protected_until{};
  };

  SessionHoldings(uint64_t session, std::map<const backends::Device*, DeviceUsage>& devices);

  uint64_t session() const { return session_; }
  OnDevice& On(const backends::Device& device) { return devices_.at(&device); }
  backends::MemoryAccount& AccountOn(const backends::Device& device) const {
    return devices_.at(&device).usage->memory;
  }
  // Whether its client has been away for long enough that its work is paused.
  bool is_absent() const { return is_absent_; }
  void set_absent(bool absent) { is_absent_ = absent; }

  absl::StatusOr<Quota::Ticket> Take(Quota& quota, int64_t amount) ABSL_LOCKS_EXCLUDED(mutex_);

  Amounts Count() const ABSL_LOCKS_EXCLUDED(mutex_);
  // What a block of that size counts as.
  Amounts AmountsOfBlock(const backends::Device& device, int64_t bytes) const;

 private:
  void CountTicket(const Quota& quota, int64_t amount) ABSL_LOCKS_EXCLUDED(mutex_);

  const uint64_t session_;
  std::map<const backends::Device*, OnDevice> devices_;  // Has every device from the start.
  std::atomic<bool> is_absent_ = false;
  mutable Mutex mutex_;
  Amounts tickets_ ABSL_GUARDED_BY(mutex_);
};

// The things that several of a tenant's sessions may hold at once: the memory of tensors that have
// been published, and loaded programs. A session that has had one is taken to hold it still, so
// this may understate what ending sessions frees, but never overstates it. Thread-safe.
class SharedHoldings {
 public:
  // Notes that `holder` has `object`, which takes `amounts` for as long as it lives. `counted_by`
  // is the session whose own Count includes them, if any.
  void Add(const std::shared_ptr<const void>& object, const Amounts& amounts,
           const std::shared_ptr<const SessionHoldings>& holder, uint64_t counted_by);

  // Given each session's own Count, moves what is shared to the sets of sessions that share it.
  // The `named` objects outlive all sessions.
  Holdings Apportion(std::map<uint64_t, Amounts> sessions,
                     const std::unordered_set<const void*>& named) const;

 private:
  struct Entry {
    std::weak_ptr<const void> object;
    Amounts amounts;
    uint64_t counted_by = kNoSession;
    std::vector<std::weak_ptr<const SessionHoldings>> holders;
  };

  mutable Mutex mutex_;
  std::unordered_map<const void*, Entry> entries_ ABSL_GUARDED_BY(mutex_);
  size_t sweep_at_ ABSL_GUARDED_BY(mutex_) = 0;
};

// The fewest of `candidates` whose end `suffices`, in the sense that none of them can be spared.
// Those that come first are spared last. Empty if even all of them free too little.
SessionSet ChooseSessionsToEnd(const Holdings& holdings, const std::vector<uint64_t>& candidates,
                               absl::FunctionRef<bool(const Ending&)> suffices);

}  // namespace tensord::server
