#include "server/runtime/quota.h"

#include <absl/strings/str_format.h>

#include <algorithm>

#include "core/base/status_macros.h"

namespace tensord::server {

int64_t Quota::LeftByOthers() const {
  const int64_t others = std::max<int64_t>(whole_->used_ - used_, 0);
  return std::max<int64_t>(whole_->limit_ - others, 0);
}

int64_t Quota::Allowance() const {
  if (whole_ == nullptr) return limit_;
  const int64_t left = LeftByOthers();
  return std::min(limit(), std::max(left - left / 8, guarantee_.load()));
}

absl::Status Quota::CheckRoom(int64_t amount) const {
  return Shortfall(amount) > 0 ? Refusal(amount) : absl::OkStatus();
}

absl::StatusOr<Quota::Ticket> Quota::Take(int64_t amount) {
  Mutex& taking = whole_ != nullptr ? whole_->taking_ : taking_;
  const MutexLock lock(taking);
  TD_RETURN_IF_ERROR(CheckRoom(amount));
  Add(amount);
  return Ticket(this, [amount](Quota* quota) { quota->Add(-amount); });
}

void Quota::Add(int64_t amount) {
  used_ += amount;
  if (whole_ != nullptr) whole_->used_ += amount;
}

absl::Status Quota::Refusal(int64_t amount) const {
  const std::string asked = amount > 1 ? absl::StrFormat(" and %d more asked for", amount) : "";
  if (whole_ == nullptr || used_ + amount > limit_) {
    return absl::ResourceExhaustedError(
        absl::StrFormat("%s has reached its quota of %s, with %d of %d in use%s", holder_, name_,
                        used(), limit(), asked));
  }
  if (whole_->Shortfall(amount) > 0) return whole_->Refusal(amount);
  return absl::ResourceExhaustedError(
      absl::StrFormat("%s has reached its share of the limit %s of %d, with %d of %d in use%s",
                      holder_, whole_->name_, whole_->limit(), used(), Allowance(), asked));
}

}  // namespace tensord::server
