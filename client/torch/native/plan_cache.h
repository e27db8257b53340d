// Remembers what Python has worked out for a signature.
#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>

#include "client/torch/native/value.h"

namespace tensord::pytorch {

// Thread-safe.
template <typename Plan>
class PlanCache {
 public:
  // `make` runs with no lock held, and may change `key`.
  template <typename Make>
  std::shared_ptr<const Plan> Find(const Key& key, const Make& make) {
    std::unique_lock lock(mutex_);
    if (const auto found = plans_.find(key.bytes()); found != plans_.end()) return found->second;
    lock.unlock();
    std::string bytes = key.bytes();
    auto plan = std::make_shared<const Plan>(make());
    lock.lock();
    if (plans_.size() >= kMostPlans) plans_.clear();
    return plans_[std::move(bytes)] = std::move(plan);
  }

 private:
  static constexpr size_t kMostPlans = 1 << 15;

  std::mutex mutex_;
  std::unordered_map<std::string, std::shared_ptr<const Plan>> plans_;
};

}  // namespace tensord::pytorch
