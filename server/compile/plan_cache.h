// The most recently used plans, in memory.
#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <string>
#include <unordered_map>

#include "core/base/mutex.h"
#include "core/plan/plan.h"

namespace tensord::server {

// Thread-safe.
class PlanCache {
 public:
  explicit PlanCache(int64_t capacity_bytes) : capacity_bytes_(capacity_bytes) {}

  // Null if absent.
  std::shared_ptr<const Plan> Find(const std::string& key);
  // A plan larger than the whole cache is not kept.
  void Insert(const std::string& key, std::shared_ptr<const Plan> plan, int64_t bytes);

 private:
  struct Entry {
    std::string key;
    std::shared_ptr<const Plan> plan;
    int64_t bytes;
  };

  const int64_t capacity_bytes_;
  Mutex mutex_;
  int64_t used_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  std::list<Entry> entries_ ABSL_GUARDED_BY(mutex_);  // Most recently used first.
  std::unordered_map<std::string, std::list<Entry>::iterator> by_key_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tensord::server
