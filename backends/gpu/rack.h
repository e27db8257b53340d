#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <utility>

namespace tensord::backends {

// A few things that threads borrow, the one longest unused first. Thread-safe.
template <typename T>
class Rack {
 public:
  void Put(T item) {
    const std::lock_guard lock(mutex_);
    items_.push_back(std::move(item));
    has_items_.notify_one();
  }

  // Waits for an item, and lends it to `use`.
  template <typename Use>
  auto With(Use use) {
    T item = Take();
    auto result = use(item);
    Put(std::move(item));
    return result;
  }

 private:
  T Take() {
    std::unique_lock lock(mutex_);
    has_items_.wait(lock, [&] { return !items_.empty(); });
    T item = std::move(items_.front());
    items_.pop_front();
    return item;
  }

  std::mutex mutex_;
  std::condition_variable has_items_;
  std::deque<T> items_;
};

}  // namespace tensord::backends
