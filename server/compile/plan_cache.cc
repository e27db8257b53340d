#include "server/compile/plan_cache.h"

namespace tensord::server {

std::shared_ptr<const Plan> PlanCache::Find(const std::string& key) {
  const MutexLock lock(mutex_);
  const auto found = by_key_.find(key);
  if (found == by_key_.end()) return nullptr;
  entries_.splice(entries_.begin(), entries_, found->second);
  return found->second->plan;
}

void PlanCache::Insert(const std::string& key, std::shared_ptr<const Plan> plan, int64_t bytes) {
  const MutexLock lock(mutex_);
  if (bytes > capacity_bytes_ || by_key_.contains(key)) return;
  entries_.push_front({key, std::move(plan), bytes});
  by_key_[key] = entries_.begin();
  used_bytes_ += bytes;
  while (used_bytes_ > capacity_bytes_) {
    used_bytes_ -= entries_.back().bytes;
    by_key_.erase(entries_.back().key);
    entries_.pop_back();
  }
}

}  // namespace tensord::server
