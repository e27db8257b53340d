// What a tenant's sessions hold, so that the daemon can tell what ending some of them would free.
#pragma once

#include <absl/status/statusor.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "backends/device.h"
#include "server/runtime/quota.h"
#include "server/runtime/usage.h"

namespace tensord::server {

// Something that can run out, by its address: a Quota, a Device for its memory, or a MemoryAccount
// for a tenant's quota of that memory.
using Resource = const void*;
using Amounts = std::map<Resource, int64_t>;
// By their numbers, which count from 1.
using SessionSet = std::set<uint64_t>;
inline constexpr uint64_t kNoSession = 0;
// What is freed once all sessions of each set have ended.
using Holdings = std::map<SessionSet, Amounts>;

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
  SessionHoldings(uint64_t session, std::map<const backends::Device*, DeviceUsage>& devices);

  uint64_t session() const { return session_; }
  backends::MemoryAccount& AccountOn(const backends::Device& device) const {
    return *devices_.at(&device).account;
  }

  absl::StatusOr<std::shared_ptr<backends::Memory>> Allocate(backends::Device& device,
                                                             int64_t bytes);
  absl::StatusOr<Quota::Ticket> Take(Quota& quota, int64_t amount);

  Amounts Count() const;
  // What a block of that size counts as.
  Amounts AmountsOfBlock(const backends::Device& device, int64_t bytes) const;

 private:
  struct OnDevice {
    backends::MemoryAccount* account = nullptr;
    std::atomic<int64_t> bytes = 0;
    std::atomic<int64_t> charged_bytes = 0;
  };

  void CountTicket(const Quota& quota, int64_t amount);

  const uint64_t session_;
  std::map<const backends::Device*, OnDevice> devices_;  // Has every device from the start.
  mutable std::mutex mutex_;
  Amounts tickets_;
};

// The things that several of a tenant's sessions may hold at once: the memory of tensors that have
// been published, and loaded programs. A session that has had one is taken to hold it still, so
// this may understate what ending sessions frees, but never overstates it. Thread-safe.
class SharedHoldings {
 public:
  // Notes that `holder` has `object`, which takes `amounts` for as long as it lives. For an object
  // that is new here, `counted` says whether the holder's own Count includes them.
  void Add(const std::shared_ptr<const void>& object, const Amounts& amounts,
           const std::shared_ptr<const SessionHoldings>& holder, bool counted);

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

  mutable std::mutex mutex_;
  std::unordered_map<const void*, Entry> entries_;
  size_t sweep_at_ = 0;
};

// The fewest of `candidates` whose end frees all that is `missing`, in the sense that none of them
// can be spared. Those that come first are spared last. Empty if even all of them free too little.
SessionSet ChooseSessionsToEnd(const Holdings& holdings, const std::vector<uint64_t>& candidates,
                               const Amounts& missing);

}  // namespace tensord::server
