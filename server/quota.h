// How much of one thing a tenant has, and may have.
#pragma once

#include <absl/status/statusor.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "server/tenants_file.h"

namespace tensord::server {

// Thread-safe. It must outlive its tickets.
class Quota {
 public:
  // Gives its one back when the last copy goes.
  using Ticket = std::shared_ptr<void>;

  // As they appear in messages: "tenant 'ada'" and "sessions".
  Quota(std::string holder, const char* name) : holder_(std::move(holder)), name_(name) {}

  const char* name() const { return name_; }
  int64_t used() const { return used_; }
  int64_t limit() const { return limit_; }
  bool full() const { return used_ >= limit_; }
  // Takes nothing away from a holder who has more.
  void set_limit(int64_t limit) { limit_ = limit; }

  absl::StatusOr<Ticket> TakeOne();

  // For what has to be counted before it can be refused.
  void Add(int64_t amount) { used_ += amount; }
  absl::Status CheckNotPassed() const;

 private:
  absl::Status Refusal(int64_t used) const;

  const std::string holder_;
  const char* const name_;
  std::atomic<int64_t> limit_ = kNoQuota;
  std::atomic<int64_t> used_ = 0;
};

}  // namespace tensord::server
