#include "server/runtime/executor.h"

#include <algorithm>
#include <utility>

namespace tensord::server {
namespace {

constexpr std::chrono::milliseconds kTurn{10};

class FunctionTask final : public Task {
 public:
  explicit FunctionTask(std::function<Progress(const absl::Status&)> step)
      : step_(std::move(step)) {}

  Progress Run(Lane& /*lane*/, Clock::time_point /*end_of_turn*/) override { return step_({}); }
  void Abort(const absl::Status& reason) override { step_(reason); }
  bool brief() const override { return true; }

 private:
  std::function<Progress(const absl::Status&)> step_;
};

}  // namespace

std::unique_ptr<Task> MakeTask(std::function<Progress(const absl::Status&)> step) {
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
  if (waiting_lanes_ == 1 && cancelled_.empty()) TakeNextTurn(lock, Scope::kBrief);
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

void Executor::Schedule(Lane& lane) {
  if (lane.entries_.empty() || lane.paused_ || lane.share_.is_waiting()) return;
  lane.share_.Wait(lane.shared_from_this());
  lane.waiting_since_ = Clock::now();
  ++waiting_lanes_;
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
    --waiting_lanes_;
    return TakeTurn(lock, *device_share_->TakeNext(), scope);
  }
  const std::shared_ptr<Lane> lane = std::move(cancelled_.front());
  cancelled_.pop_front();
  lane->is_among_cancelled_ = false;
  TakeTurn(lock, *lane, Scope::kAborted);
}

void Executor::TakeTurn(std::unique_lock<std::mutex>& lock, Lane& lane, Scope scope) {
  busy_ = true;
  const Clock::time_point start = Clock::now();
  const Clock::time_point end_of_turn = start + kTurn;
  lane.wait_for_turn_ = start - lane.waiting_since_;
  const auto may_run = [&](const Task& task) {
    const bool in_scope = scope == Scope::kAll || (scope == Scope::kBrief && task.brief());
    return in_scope && !lane.paused_ && Clock::now() < end_of_turn;
  };
  Progress progress = Progress::kDone;
  while (progress == Progress::kDone && !lane.entries_.empty()) {
    // Others only add entries at the back, which leaves this reference valid.
    Lane::Entry& entry = lane.entries_.front();
    const absl::Status abort_reason = entry.abort_reason;
    if (abort_reason.ok() && !may_run(*entry.task)) break;
    lock.unlock();
    if (abort_reason.ok()) {
      progress = entry.task->Run(lane, end_of_turn);
    } else {
      entry.task->Abort(abort_reason);
    }
    if (progress == Progress::kDone) entry.task.reset();
    lock.lock();
    if (progress == Progress::kDone) {
      lane.entries_.pop_front();
      --lane.usage_.queued_steps;
    }
  }
  const std::chrono::nanoseconds turn = Clock::now() - start;
  lane.share_.Charge(turn);
  lane.busy_time_ += turn;
  lane.usage_.busy_nanoseconds += turn.count();
  if (progress != Progress::kBlocked) Schedule(lane);
  busy_ = false;
}

void Lane::Enqueue(std::unique_ptr<Task> task) {
  const std::lock_guard lock(executor_.mutex_);
  entries_.push_back({std::move(task), ++last_serial_});
  ++usage_.queued_steps;
  // Otherwise the lane is already scheduled, running, or blocked on an earlier task.
  if (entries_.size() == 1) executor_.Schedule(*this);
}

void Lane::Cancel(uint64_t first, uint64_t last, const absl::Status& reason) {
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

void Lane::SetPaused(bool paused) {
  {
    const std::lock_guard lock(executor_.mutex_);
    paused_ = paused;
  }
  Wake();
}

void Lane::Wake() {
  const std::lock_guard lock(executor_.mutex_);
  executor_.Schedule(*this);
  executor_.has_work_.notify_one();
}

bool Lane::idle() const {
  const std::lock_guard lock(executor_.mutex_);
  return entries_.empty();
}

void Lane::CountExecution(const std::shared_ptr<const Plan>& plan) {
  ++usage_.executions;
  usage_.flops += static_cast<double>(plan->statistics.flops);
  const std::lock_guard lock(executor_.mutex_);
  ++executions_;
  last_plan_ = plan;
}

Lane::Summary Lane::Summarize() const {
  const std::lock_guard lock(executor_.mutex_);
  const std::shared_ptr<const Plan> plan = entries_.empty() ? nullptr : last_plan_.lock();
  return {std::ssize(entries_), executions_, busy_time_, plan ? plan->signature.name : ""};
}

}  // namespace tensord::server
