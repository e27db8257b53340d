// Decides whose turn it is on a device.
#pragma once

#include <chrono>
#include <memory>
#include <utility>
#include <vector>

namespace tensord::server {

class WorkQueue;

// One party's claim on a device's time. Shares form a tree: the device at the root, then tenants,
// their sessions, and the sessions' queues as leaves. Among siblings that have work, the one that
// has used the least time goes next, so they get equal time however long their turns are and
// however many children they have.
//
// Not thread-safe: the executor's lock guards the whole tree.
class Share {
 public:
  explicit Share(std::shared_ptr<Share> parent = nullptr) : parent_(std::move(parent)) {}

  bool is_waiting() const { return is_waiting_; }

  // For a leaf that is not waiting. It keeps the queue alive until that has its turn.
  void Wait(std::shared_ptr<WorkQueue> queue);
  // For the root, while some leaf is waiting.
  std::shared_ptr<WorkQueue> TakeNext();
  // Counts a turn against a leaf and all its ancestors.
  void Charge(std::chrono::nanoseconds time);

 private:
  const std::shared_ptr<Share> parent_;
  std::chrono::nanoseconds used_{0};
  // What the child that went last had used by then. A child that comes back from idleness starts
  // from here: it goes next, but has saved up no time.
  std::chrono::nanoseconds floor_{0};
  bool is_waiting_ = false;
  std::vector<Share*> waiting_children_;
  std::shared_ptr<WorkQueue> queue_;
};

}  // namespace tensord::server
