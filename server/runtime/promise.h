// Something that queued work will produce, or the reason why it did not.
#pragma once

#include <absl/status/statusor.h>

#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

namespace tensord::server {

// Thread-safe. Callbacks run under the promise's lock, so that they have all seen the outcome
// before anyone can peek at it. They must be brief, and take no session's or tenant's lock.
template <typename T>
class Promise {
 public:
  using Outcome = absl::StatusOr<std::shared_ptr<T>>;
  using Callback = std::function<void(const Outcome&)>;

  // Only the first call counts.
  void Set(Outcome outcome) {
    const std::lock_guard lock(mutex_);
    if (outcome_) return;
    outcome_ = std::move(outcome);
    for (const Callback& callback : std::exchange(callbacks_, {})) callback(*outcome_);
  }

  // Drops the value of a promise that is set; from now on its outcome is `reason`.
  void Revoke(const absl::Status& reason) {
    const std::lock_guard lock(mutex_);
    outcome_ = Outcome(reason);
  }

  void OnSet(Callback callback) {
    const std::lock_guard lock(mutex_);
    if (outcome_) return callback(*outcome_);
    callbacks_.push_back(std::move(callback));
  }

  std::optional<Outcome> Peek() const {
    const std::lock_guard lock(mutex_);
    return outcome_;
  }

  bool has_value() const {
    const std::lock_guard lock(mutex_);
    return outcome_ && outcome_->ok();
  }

  bool is_set() const {
    const std::lock_guard lock(mutex_);
    return outcome_.has_value();
  }

 private:
  mutable std::mutex mutex_;
  std::optional<Outcome> outcome_;
  std::vector<Callback> callbacks_;
};

// Joins several callbacks: each holds a shared pointer to it, and `done` is called with the first
// error once they are all gone.
class Join {
 public:
  explicit Join(std::function<void(const absl::Status&)> done) : done_(std::move(done)) {}
  Join(const Join&) = delete;
  Join& operator=(const Join&) = delete;
  ~Join() { done_(status_); }

  void Report(const absl::Status& status) {
    const std::lock_guard lock(mutex_);
    status_.Update(status);
  }

 private:
  std::function<void(const absl::Status&)> done_;
  std::mutex mutex_;
  absl::Status status_;
};

}  // namespace tensord::server
