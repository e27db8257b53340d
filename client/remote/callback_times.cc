#include "client/remote/callback_times.h"

#include <algorithm>
#include <utility>

namespace tensord::client {

CallbackTimes::Timer::Timer(CallbackTimes& times, std::shared_ptr<const Pending> done)
    : times_(times) {
  const std::lock_guard lock(times_.mutex_);
  entry_ = times_.entries_.insert(times_.entries_.end(), {.done = std::move(done)});
}

CallbackTimes::Timer::~Timer() {
  const std::lock_guard lock(times_.mutex_);
  times_.entries_.erase(entry_);
}

void CallbackTimes::Timer::BeginCall() {
  const std::lock_guard lock(times_.mutex_);
  entry_->call_began = Clock::now();
}

void CallbackTimes::Timer::EndCall() {
  const std::lock_guard lock(times_.mutex_);
  entry_->earlier_calls += Clock::now() - *std::exchange(entry_->call_began, std::nullopt);
}

Clock::duration CallbackTimes::Longest() {
  const std::lock_guard lock(mutex_);
  const Clock::time_point now = Clock::now();
  Clock::duration longest{0};
  for (const Entry& entry : entries_) {
    if (entry.done->done()) continue;  // A call may outlast an execution that was cancelled.
    longest = std::max(longest, entry.earlier_calls + (now - entry.call_began.value_or(now)));
  }
  return longest;
}

}  // namespace tensord::client
