// Something that queued work will produce, or the reason why it did not.
#pragma once

#include <absl/cleanup/cleanup.h>
#include <absl/status/statusor.h>

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "core/base/mutex.h"

namespace tensord::server {

// An event that work can wait for. It happens once. Thread-safe.
class Awaitable {
 public:
  virtual ~Awaitable() = default;
  virtual bool is_ready() const = 0;
  // Calls `wake` when it is worth looking again, maybe at once.
  virtual void WhenReady(std::function<void()> wake) = 0;
};

// Thread-safe. Callbacks run outside its lock, on the thread that sets it or, if it is ready
// already, on the one that adds them. It becomes ready only after they have run, so each has seen
// the value before any work can consume it.
template <typename T>
class Promise : public Awaitable {
 public:
  using Outcome = absl::StatusOr<T>;
  using Callback = std::function<void(const Outcome&)>;

  // Only the first call counts. The caller keeps the promise alive.
  void Set(Outcome outcome) ABSL_LOCKS_EXCLUDED(mutex_) {
    const MutexLock lock(mutex_);
    if (outcome_) return;
    // Nothing changes it before the promise is ready.
    const Outcome& value = outcome_.emplace(std::move(outcome));
    const absl::Cleanup become_ready = [this] { is_ready_.store(true, std::memory_order_release); };
    while (!callbacks_.empty()) {
      std::vector<Callback> due = std::exchange(callbacks_, {});
      const MutexUnlock unlock(mutex_);
      for (const Callback& callback : std::exchange(due, {})) callback(value);
    }
  }

  // Drops the value of a promise that is ready; from now on its outcome is `reason`.
  void Revoke(const absl::Status& reason) ABSL_LOCKS_EXCLUDED(mutex_) {
    std::optional<Outcome> dropped(reason);  // After the lock.
    const MutexLock lock(mutex_);
    outcome_.swap(dropped);
  }

  void OnSet(Callback callback) ABSL_LOCKS_EXCLUDED(mutex_) {
    std::optional<Outcome> value;
    {
      const MutexLock lock(mutex_);
      if (!is_ready_) return callbacks_.push_back(std::move(callback));
      value = outcome_;
    }
    callback(*value);
  }

  bool is_ready() const final { return is_ready_; }
  void WhenReady(std::function<void()> wake) final {
    OnSet([wake = std::move(wake)](const Outcome&) { wake(); });
  }

  // These tell of a promise that is set, whether or not it is ready.
  std::optional<Outcome> Peek() const ABSL_LOCKS_EXCLUDED(mutex_) {
    const MutexLock lock(mutex_);
    return outcome_;
  }
  bool is_set() const ABSL_LOCKS_EXCLUDED(mutex_) {
    const MutexLock lock(mutex_);
    return outcome_.has_value();
  }

 protected:
  mutable Mutex mutex_;
  std::optional<Outcome> outcome_ ABSL_GUARDED_BY(mutex_);

 private:
  std::vector<Callback> callbacks_ ABSL_GUARDED_BY(mutex_);
  std::atomic<bool> is_ready_ = false;
};

// Joins several callbacks: each holds a shared pointer to it, and `done` is called with the first
// error once they are all gone.
class Join {
 public:
  explicit Join(std::function<void(const absl::Status&)> done) : done_(std::move(done)) {}
  Join(const Join&) = delete;
  Join& operator=(const Join&) = delete;
  ~Join() { done_(status_); }

  void Report(const absl::Status& status) ABSL_LOCKS_EXCLUDED(mutex_) {
    const MutexLock lock(mutex_);
    status_.Update(status);
  }

 private:
  std::function<void(const absl::Status&)> done_;
  Mutex mutex_;
  absl::Status status_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tensord::server
