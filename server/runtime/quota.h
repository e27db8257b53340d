// How much of one thing a tenant, or the whole daemon, has and may have.
#pragma once

#include <absl/status/statusor.h>

#include <atomic>
#include <cstdint>
#include <limits>
#include <memory>
#include <string>
#include <utility>

#include "core/base/mutex.h"

namespace tensord::server {

inline constexpr int64_t kNoQuota = std::numeric_limits<int64_t>::max();

// Thread-safe. It must outlive its tickets.
class Quota {
 public:
  // Gives its amount back when the last copy goes.
  using Ticket = std::shared_ptr<void>;

  // `holder` and `name` are as they appear in messages: "tenant 'ada'" and "sessions".
  //
  // A tenant's quota may be part of a `whole`, which limits all tenants together. The tenant may
  // then have at most seven eighths of what the others have left, so that it cannot shut them out.
  Quota(std::string holder, const char* name, std::shared_ptr<Quota> whole = nullptr)
      : holder_(std::move(holder)), name_(name), whole_(std::move(whole)) {}

  const char* name() const { return name_; }
  int64_t used() const { return used_; }
  int64_t limit() const { return limit_; }
  // Takes nothing away from a holder who has more.
  void set_limit(int64_t limit) { limit_ = limit; }

  // It may have this much however little is left of its whole, which Add can overdraw.
  void set_guarantee(int64_t amount) { guarantee_ = amount; }

  // The most that it may have now, given what the rest of its whole has.
  int64_t Allowance() const;
  // How much must be given back before `amount` more fits. Zero or less if it fits now.
  int64_t Shortfall(int64_t amount) const { return used_ + amount - Allowance(); }
  absl::Status CheckRoom(int64_t amount) const;

  absl::StatusOr<Ticket> Take(int64_t amount);
  absl::StatusOr<Ticket> TakeOne() { return Take(1); }
  // For what has to be counted before it can be refused.
  void Add(int64_t amount);

 private:
  int64_t LeftByOthers() const;
  absl::Status Refusal(int64_t amount) const;

  const std::string holder_;
  const char* const name_;
  const std::shared_ptr<Quota> whole_;
  Mutex taking_;  // Makes checking and adding one step. The parts of a whole use the whole's.
  std::atomic<int64_t> limit_ = kNoQuota;
  std::atomic<int64_t> guarantee_ = 0;
  std::atomic<int64_t> used_ = 0;
};

}  // namespace tensord::server
