// Keeps callbacks in the order of their executions, when those do not wait for them.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include "client/link/pending.h"

namespace tensord::client {

// Thread-safe.
class CallbackOrder {
 public:
  // A device's name, and one of its queues.
  using Line = std::pair<std::string, uint32_t>;

  // What the next execution's callbacks must wait for. Null if nothing. Ask before that execution
  // is sent, and Append after, so that none waits for one that the daemon has behind it.
  std::shared_ptr<Pending> Last(const Line& line) {
    const std::lock_guard lock(mutex_);
    const auto found = last_.find(line);
    return found == last_.end() ? nullptr : found->second.lock();
  }

  // `finished` is done when an execution's last callback has returned.
  void Append(const Line& line, const std::shared_ptr<Pending>& finished) {
    ++*unfinished_;
    finished->OnDone([count = unfinished_](const absl::Status&) { --*count; });
    const std::lock_guard lock(mutex_);
    last_[line] = finished;
  }

  // If the callbacks are this far behind, further executions wait for theirs.
  bool is_far_behind() const { return *unfinished_ >= kMostUnfinished; }

 private:
  static constexpr int64_t kMostUnfinished = 1024;

  std::mutex mutex_;
  std::map<Line, std::weak_ptr<Pending>> last_;
  const std::shared_ptr<std::atomic<int64_t>> unfinished_ =
      std::make_shared<std::atomic<int64_t>>();
};

}  // namespace tensord::client
