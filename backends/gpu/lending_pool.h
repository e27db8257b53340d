#pragma once

#include <absl/cleanup/cleanup.h>

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <mutex>
#include <utility>

namespace tensord::backends {

// A few things that threads borrow. Thread-safe.
template <typename T>
class LendingPool {
 public:
  enum class First : uint8_t { kLongestUnused, kLastUsed };

  explicit LendingPool(First first = First::kLongestUnused) : first_(first) {}

  void Put(T item) {
    const std::lock_guard lock(mutex_);
    items_.insert(first_ == First::kLastUsed ? items_.begin() : items_.end(), std::move(item));
    has_items_.notify_one();
  }

  // Waits for an item, and lends it to `use`.
  template <typename Use>
  auto With(Use use) {
    T item = Take();
    const absl::Cleanup put_back = [&] { Put(std::move(item)); };
    return use(item);
  }

 private:
  T Take() {
    std::unique_lock lock(mutex_);
    has_items_.wait(lock, [&] { return !items_.empty(); });
    T item = std::move(items_.front());
    items_.pop_front();
    return item;
  }

  const First first_;
  std::mutex mutex_;
  std::condition_variable has_items_;
  std::deque<T> items_;
};

}  // namespace tensord::backends
