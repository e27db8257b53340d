#include "server/runtime/share.h"

#include <algorithm>

namespace tensord::server {

void Share::Wait(std::shared_ptr<WorkQueue> queue) {
  queue_ = std::move(queue);
  for (Share* share = this; share->parent_ != nullptr && !share->is_waiting_;
       share = share->parent_.get()) {
    share->is_waiting_ = true;
    share->used_ = std::max(share->used_, share->parent_->floor_);
    share->parent_->waiting_children_.push_back(share);
  }
}

std::shared_ptr<WorkQueue> Share::TakeNext() {
  if (queue_ != nullptr) return std::exchange(queue_, nullptr);
  const auto next = std::ranges::min_element(waiting_children_, {}, &Share::used_);
  Share& child = **next;
  floor_ = child.used_;
  std::shared_ptr<WorkQueue> queue = child.TakeNext();
  if (child.waiting_children_.empty()) {
    child.is_waiting_ = false;
    waiting_children_.erase(next);
  }
  return queue;
}

void Share::Charge(std::chrono::nanoseconds time) {
  for (Share* share = this; share->parent_ != nullptr; share = share->parent_.get()) {
    share->used_ += time;
  }
}

}  // namespace tensord::server
