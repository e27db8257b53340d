// Divides a limited number of things among holders who come and go.
#pragma once

#include <cstdint>
#include <string>
#include <unordered_map>

namespace tensord::server {

// A holder gets one more only while it has fewer than are free. So the first can take half, the
// second half of the rest, and there is room for a newcomer. Not thread-safe.
class FairShare {
 public:
  explicit FairShare(int64_t total) : total_(total) {}

  int64_t total() const { return total_; }
  int64_t free() const { return total_ - used_; }
  int64_t HeldBy(const std::string& holder) const {
    const auto found = held_.find(holder);
    return found == held_.end() ? 0 : found->second;
  }

  bool TryTake(const std::string& holder) {
    if (HeldBy(holder) >= free()) return false;
    ++held_[holder];
    ++used_;
    return true;
  }

  void Release(const std::string& holder) {
    if (--held_[holder] == 0) held_.erase(holder);
    --used_;
  }

 private:
  const int64_t total_;
  int64_t used_ = 0;
  std::unordered_map<std::string, int64_t> held_;
};

}  // namespace tensord::server
