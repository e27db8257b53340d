#include "server/runtime/executor.h"

#include <algorithm>
#include <utility>

namespace tensord::server {
namespace {

constexpr std::chrono::milliseconds kTurn{10};

class FunctionTask final : public Work {
 public:
  explicit FunctionTask(std::function<Progress(const absl::Status&)> step)
      : step_(std::move(step)) {}

  Progress Run(WorkQueue& /*queue*/, Clock::time_point /*end_of_turn*/) override {
    return step_({});
  }
  void Abort(const absl::Status& reason) override { step_(reason); }
  bool brief() const override { return true; }

 private:
  std::function<Progress(const absl::Status&)> step_;
};

}  // namespace

std::unique_ptr<Work> MakeWork(std::function<Progress(const absl::Status&)> step) {
  return std::make_unique<FunctionTask>(std::move(step));
}

Executor::Executor() : thread_([this] { RunForever(); }) {}

void Executor::Stop() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  has_work_.notify_one();
  if (thread_.joinable()) thread_.join();
}

void Executor::Kick() {
  std::unique_lock lock(mutex_);
  if (busy_) return;  // Whoever is taking a turn looks for more work afterwards.
  if (waiting_queues_ == 1 && cancelled_.empty()) TakeNextTurn(lock, Scope::kBrief);
  if (!HasWork()) return;
  lock.unlock();
  has_work_.notify_one();
}

std::shared_ptr<Share> Executor::NewSessionShare(const std::string& tenant) {
  const std::lock_guard lock(mutex_);
  std::shared_ptr<Share>& tenant_share = tenant_shares_[tenant];
  if (tenant_share == nullptr) tenant_share = std::make_shared<Share>(device_share_);
  return std::make_shared<Share>(tenant_share);
}

void Executor::Schedule(WorkQueue& queue) {
  if (queue.entries_.empty() || queue.paused_ || queue.share_.is_waiting()) return;
  queue.share_.Wait(queue.shared_from_this());
  queue.waiting_since_ = Clock::now();
  ++waiting_queues_;
}

void Executor::RunForever() {
  std::unique_lock lock(mutex_);
  while (true) {
    has_work_.wait(lock, [&] { return stopping_ || (!busy_ && HasWork()); });
    if (!HasWork()) return;
    TakeNextTurn(lock, Scope::kAll);
  }
}

void Executor::TakeNextTurn(std::unique_lock<std::mutex>& lock, Scope scope) {
  if (cancelled_.empty()) {
    --waiting_queues_;
    return TakeTurn(lock, *device_share_->TakeNext(), scope);
  }
  const std::shared_ptr<WorkQueue> queue = std::move(cancelled_.front());
  cancelled_.pop_front();
  queue->is_among_cancelled_ = false;
  TakeTurn(lock, *queue, Scope::kAborted);
}

void Executor::TakeTurn(std::unique_lock<std::mutex>& lock, WorkQueue& queue, Scope scope) {
  busy_ = true;
  const Clock::time_point start = Clock::now();
  const Clock::time_point end_of_turn = start + kTurn;
  queue.wait_for_turn_ = start - queue.waiting_since_;
  const auto may_run = [&](const Work& task) {
    const bool in_scope = scope == Scope::kAll || (scope == Scope::kBrief && task.brief());
    return in_scope && !queue.paused_ && Clock::now() < end_of_turn;
  };
  Progress progress = Progress::kDone;
  while (progress == Progress::kDone && !queue.entries_.empty()) {
    // Others only add entries at the back, which leaves this reference valid.
    WorkQueue::Entry& entry = queue.entries_.front();
    const absl::Status abort_reason = entry.abort_reason;
    if (abort_reason.ok() && !may_run(*entry.task)) break;
    lock.unlock();
    if (abort_reason.ok()) {
      progress = entry.task->Run(queue, end_of_turn);
    } else {
      entry.task->Abort(abort_reason);
    }
    if (progress == Progress::kDone) entry.task.reset();
    lock.lock();
    if (progress == Progress::kDone) {
      queue.entries_.pop_front();
      --queue.usage_.queued_steps;
    }
  }
  const std::chrono::nanoseconds turn = Clock::now() - start;
  queue.share_.Charge(turn);
  queue.busy_time_ += turn;
  queue.usage_.busy_nanoseconds += turn.count();
  if (progress != Progress::kBlocked) Schedule(queue);
  busy_ = false;
}

void WorkQueue::Enqueue(std::unique_ptr<Work> task) {
  const std::lock_guard lock(executor_.mutex_);
  entries_.push_back({std::move(task), ++last_serial_});
  ++usage_.queued_steps;
  // Otherwise the queue is already scheduled, running, or blocked on an earlier task.
  if (entries_.size() == 1) executor_.Schedule(*this);
}

void WorkQueue::Cancel(uint64_t first, uint64_t last, const absl::Status& reason) {
  const std::lock_guard lock(executor_.mutex_);
  auto entry = std::ranges::lower_bound(entries_, first, {}, &Entry::serial);
  for (; entry != entries_.end() && entry->serial <= last; ++entry) {
    entry->abort_reason.Update(reason);
  }
  if (entry == entries_.begin() || std::exchange(is_among_cancelled_, true)) return;
  // Even if the first task is spared: it may be running, and end before the next turn.
  executor_.cancelled_.push_back(shared_from_this());
  executor_.has_work_.notify_one();
}

void WorkQueue::SetPaused(bool paused) {
  {
    const std::lock_guard lock(executor_.mutex_);
    paused_ = paused;
  }
  Wake();
}

void WorkQueue::Wake() {
  const std::lock_guard lock(executor_.mutex_);
  executor_.Schedule(*this);
  executor_.has_work_.notify_one();
}

bool WorkQueue::idle() const {
  const std::lock_guard lock(executor_.mutex_);
  return entries_.empty();
}

void WorkQueue::CountExecution(const std::shared_ptr<const Plan>& plan) {
  ++usage_.executions;
  usage_.flops += static_cast<double>(plan->statistics.flops);
  const std::lock_guard lock(executor_.mutex_);
  ++executions_;
  last_plan_ = plan;
}

WorkQueue::Summary WorkQueue::Summarize() const {
  const std::lock_guard lock(executor_.mutex_);
  const std::shared_ptr<const Plan> plan = entries_.empty() ? nullptr : last_plan_.lock();
  return {std::ssize(entries_), executions_, busy_time_, plan ? plan->signature.name : ""};
}

}  // namespace tensord::server
