#include "client/pjrt/trace.h"

#include <atomic>
#include <utility>

#include "client/link/process.h"
#include "client/pjrt/event.h"

namespace tensord::pjrt {
namespace {

constexpr size_t kMostOutstandingRuns = 32;
// A run may be waiting for a callback, and that for this thread. It also bounds the wait at the
// end.
constexpr std::chrono::seconds kLongestWaitForRun{10};
// A trace viewer shows no more. Later runs appear without their steps.
constexpr int64_t kMostKeptSteps = 5'000'000;

struct TraceSlot {
  std::mutex mutex;
  std::shared_ptr<Trace> trace;
};

std::atomic<bool> is_tracing = false;

TraceSlot& GetTraceSlot() {
  static auto* const slot = new TraceSlot();
  return *slot;
}

}  // namespace

std::shared_ptr<Trace> Trace::Current() {
  if (!is_tracing.load(std::memory_order_relaxed) || client::InForkedChild()) return nullptr;
  const std::lock_guard lock(GetTraceSlot().mutex);
  return GetTraceSlot().trace;
}

void Trace::SetCurrent(std::shared_ptr<Trace> trace) {
  const std::lock_guard lock(GetTraceSlot().mutex);
  is_tracing = trace != nullptr;
  GetTraceSlot().trace.swap(trace);
}

void Trace::Add(Track track, std::string name, Time start) {
  const std::lock_guard lock(mutex_);
  spans_.push_back({track, std::move(name), start, Now()});
}

void Trace::Add(Track track, std::string name, Time start, const Event& end) {
  end.OnDone([self = shared_from_this(), track, name = std::move(name), start](const Status&) {
    self->Add(track, name, start);
  });
}

void Trace::Add(const PluginDevice& device, std::string program, const Execution& execution,
                const CallOptions& call) {
  Run started = {device.id, device.info.name, std::move(program)};
  execution.Done().OnDone([self = shared_from_this(), execution, started](const Status&) {
    Result<Profile> profile = execution.GetProfile();
    if (!profile.ok()) return;
    const std::lock_guard lock(self->mutex_);
    Run& run = self->runs_.emplace_back(started);
    run.heard = Now();
    self->kept_steps_ += std::ssize(profile->spans) + std::ssize(profile->steps);
    run.profile = self->kept_steps_ <= kMostKeptSteps
                      ? *std::move(profile)
                      : Profile{.nanoseconds = profile->nanoseconds};
  });
  std::unique_lock lock(mutex_);
  latest_runs_.resize(kMostOutstandingRuns);
  const Event oldest =
      std::exchange(latest_runs_[run_count_++ % kMostOutstandingRuns], execution.Done());
  lock.unlock();
  CallOptions bounded = call;
  bounded.deadline = std::chrono::steady_clock::now() + kLongestWaitForRun;
  WaitWithoutCancelling(oldest, bounded).IgnoreError();  // Its results have its error.
}

std::string Trace::Serialize() {
  std::unique_lock lock(mutex_);
  const std::vector<Event> outstanding = latest_runs_;
  lock.unlock();
  const CallOptions bounded = CallOptions::Timeout(kLongestWaitForRun);
  for (const Event& run : outstanding) WaitWithoutCancelling(run, bounded).IgnoreError();
  lock.lock();
  return ToXSpace(spans_, runs_);
}

}  // namespace tensord::pjrt
