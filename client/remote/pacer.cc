#include "client/remote/pacer.h"

#include <algorithm>

#include "client/link/process.h"
#include "core/base/status_macros.h"

namespace tensord::client {
namespace {

using std::chrono::nanoseconds;

constexpr nanoseconds kRunAhead = std::chrono::seconds(1);
// Room is made a stretch at a time, so this is also how jerkily a caller's loop moves.
constexpr nanoseconds kStretch = kRunAhead / 8;
// Until a program has been timed, the compiler's guess is taken to be this many times too low. With
// no guess it fills a stretch, so that only a few executions are queued blindly.
constexpr int kGuessMargin = 4;
// An execution that takes this long does not wait for others to travel with, while the device
// idles.
constexpr nanoseconds kWorthAMessage = std::chrono::microseconds(100);
// Longer times make no difference, and their sums could overflow.
constexpr nanoseconds kLongestExpected = std::chrono::hours(1);
// The time in callbacks that doubles the bound. Printing and logging stay far below it.
constexpr nanoseconds kTimePerDoubling = std::chrono::seconds(1);
// From here on there is no bound, so no callback waits longer for a caller who is held back.
constexpr int64_t kMostDoublings = 10;
// A caller who feeds its callbacks late will do so again, and must not be held up at every step.
constexpr nanoseconds kDoublingsLast = std::chrono::seconds(30);

}  // namespace

ProgramTime::ProgramTime(const v1::CompileReply& compiled) : handle_(compiled.program()) {
  const nanoseconds guess =
      std::min(nanoseconds(compiled.estimated_nanoseconds()), kLongestExpected) * kGuessMargin;
  Expect(compiled.has_estimated_nanoseconds() ? guess : kStretch);
}

void ProgramTime::Expect(nanoseconds each) {
  each_ = std::clamp(each, nanoseconds(1), kLongestExpected);
}

void ProgramTime::Learn(const v1::ProgressReply::ProgramTime& totals) {
  const int64_t executions = totals.executions() - last_totals_.executions();
  if (executions <= 0) return;
  Expect(nanoseconds((totals.nanoseconds() - last_totals_.nanoseconds()) / executions));
  last_totals_ = totals;
}

absl::Status Pacer::WaitForRoom(const CallOptions& call) {
  if (InsideLibrary::Now()) return {};
  while (const std::shared_ptr<Pending> through = NextToWaitFor()) {
    link_->Await(*through, NextCheck(call));
    TD_RETURN_IF_ERROR(Interruption(call));
  }
  return {};
}

std::shared_ptr<Pending> Pacer::NextToWaitFor() {
  const std::lock_guard lock(mutex_);
  if (doublings_ > 0 && Clock::now() >= doubled_until_) doublings_ = 0;
  if (HasRoom()) return nullptr;
  if (asked_.empty()) CloseStretch();
  if (asked_.empty()) return nullptr;
  AdjustToCallbacks();
  return HasRoom() ? nullptr : asked_.front().through;
}

bool Pacer::HasRoom() const {
  if (doublings_ >= kMostDoublings) return true;
  const nanoseconds bound = kRunAhead * (int64_t{1} << doublings_);
  return queued_time_ - longest_ <= bound + round_trip_.value_or(nanoseconds(0));
}

void Pacer::AdjustToCallbacks() {
  const int64_t due = callbacks_->Longest() / kTimePerDoubling;
  if (due <= doublings_) return;
  doublings_ = due;
  doubled_until_ = Clock::now() + kDoublingsLast;
  asked_.front().was_held_up = true;
}

void Pacer::Count(const std::shared_ptr<ProgramTime>& program) {
  if (ThreadQueue() != 0) return;  // A callback's work is part of its execution's time.
  const std::lock_guard lock(mutex_);
  ++open_[program];
  open_time_ += program->each_;
  queued_time_ += program->each_;
  longest_ = std::max(longest_, program->each_);
  const bool is_first = !std::exchange(program->has_run_, true);
  if (is_first || open_time_ >= kStretch) CloseStretch();
  if (program->each_ >= kWorthAMessage) link_->Hurry();
}

void Pacer::CloseStretch() {
  v1::Request request;
  request.mutable_progress()->set_device(device_);
  for (const auto& [program, count] : open_) {
    request.mutable_progress()->add_programs(program->handle_);
  }
  const auto stretch = asked_.insert(
      asked_.end(), {std::exchange(open_, {}), Clock::now(), std::make_shared<Pending>(link_)});
  open_time_ = {};
  const auto on_reply = [self = shared_from_this(), stretch](const auto& reply) {
    self->Finish(stretch, reply);
  };
  if (link_->Send(request, on_reply, /*urgent=*/false).ok()) return;
  asked_.erase(stretch);  // Whatever is sent next meets the link's error.
  Recount();
}

void Pacer::Finish(std::list<Stretch>::iterator stretch, const absl::StatusOr<v1::Reply*>& reply) {
  std::unique_lock lock(mutex_);
  if (reply.ok()) {
    const v1::ProgressReply& progress = (*reply)->progress();
    const nanoseconds travel = std::max<nanoseconds>(
        Clock::now() - stretch->sent - nanoseconds(progress.waited_nanoseconds()), {});
    round_trip_ = std::min(travel, round_trip_.value_or(travel));
    absl::flat_hash_map<uint64_t, const v1::ProgressReply::ProgramTime*> by_handle;
    for (const auto& totals : progress.programs()) by_handle[totals.program()] = &totals;
    for (const auto& [program, count] : stretch->executions) {
      const auto* totals = by_handle[program->handle_];
      if (totals == nullptr) continue;
      stretch->was_held_up ? program->Disregard(*totals) : program->Learn(*totals);
    }
  }
  const std::shared_ptr<Pending> through = std::move(stretch->through);
  asked_.erase(stretch);
  Recount();
  lock.unlock();
  through->Complete(reply.status());
}

void Pacer::Recount() {
  longest_ = {};
  const auto time_of = [&](const Executions& executions) {
    nanoseconds time{0};
    for (const auto& [program, count] : executions) {
      time += program->each_ * count;
      longest_ = std::max(longest_, program->each_);
    }
    return time;
  };
  queued_time_ = open_time_ = time_of(open_);
  for (const Stretch& stretch : asked_) queued_time_ += time_of(stretch.executions);
}

}  // namespace tensord::client
