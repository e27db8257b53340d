#include "backends/gpu/timeline.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "core/base/status_macros.h"

namespace tensord::backends {
namespace {

constexpr double kMilestoneNanoseconds = 2e6;
constexpr size_t kQueuedMilestones = 2;
// Beyond this many, the driver is asked whether the oldest have passed.
constexpr size_t kUncheckedMarkers = 16;

}  // namespace

// What markers need, as they may outlive the timeline.
struct Timeline::Shared {
  absl::StatusOr<Owned<OpaqueEvent>> TakeEvent() {
    const std::lock_guard lock(mutex);
    if (spare_events.empty()) return driver->CreateEvent();
    Owned<OpaqueEvent> event = std::move(spare_events.back());
    spare_events.pop_back();
    return event;
  }

  std::shared_ptr<Driver> driver;
  std::atomic<int64_t> done = 0;
  std::mutex mutex;
  std::vector<Owned<OpaqueEvent>> spare_events;
};

absl::StatusOr<std::shared_ptr<Timeline>> Timeline::Create(std::shared_ptr<Driver> driver) {
  TD_ASSIGN_OR_RETURN(Owned<OpaqueStream> stream, driver->CreateStream());
  return std::make_shared<Timeline>(std::move(driver), std::move(stream));
}

Timeline::Timeline(std::shared_ptr<Driver> driver, Owned<OpaqueStream> stream)
    : shared_(std::make_shared<Shared>()), stream_(std::move(stream)) {
  shared_->driver = std::move(driver);
}

Driver& Timeline::driver() const { return *shared_->driver; }

absl::StatusOr<std::shared_ptr<Timeline::Marker>> Timeline::After(int64_t tick) {
  if (tick <= shared_->done) return nullptr;
  const std::lock_guard lock(mutex_);
  while (!markers_.empty() &&
         (markers_.front()->tick() <= shared_->done ||
          (markers_.size() > kUncheckedMarkers && markers_.front()->IsDone()))) {
    markers_.pop_front();
  }
  const auto found = std::ranges::lower_bound(markers_, tick, {}, &Marker::tick);
  if (found != markers_.end()) return *found;

  const int64_t covered = issued_;  // Read first: later ticks may name work behind the event.
  TD_ASSIGN_OR_RETURN(Owned<OpaqueEvent> event, shared_->TakeEvent());
  TD_RETURN_IF_ERROR(driver().Record(event.get(), stream()));
  return markers_.emplace_back(std::make_shared<Marker>(shared_, std::move(event), covered));
}

absl::Status Timeline::Pace(double nanoseconds) {
  unmarked_nanoseconds_ += nanoseconds;
  if (unmarked_nanoseconds_ < kMilestoneNanoseconds) return absl::OkStatus();
  unmarked_nanoseconds_ = 0;
  TD_ASSIGN_OR_RETURN(std::shared_ptr<Marker> milestone, After(Tick()));
  if (milestone != nullptr) milestones_.push_back(std::move(milestone));
  if (milestones_.size() <= kQueuedMilestones) return absl::OkStatus();
  const std::shared_ptr<Marker> oldest = std::move(milestones_.front());
  milestones_.pop_front();
  return oldest->Wait();
}

Timeline::Marker::Marker(std::shared_ptr<Shared> shared, Owned<OpaqueEvent> event, int64_t tick)
    : shared_(std::move(shared)), event_(std::move(event)), tick_(tick) {}

Timeline::Marker::~Marker() {
  const std::lock_guard lock(shared_->mutex);
  shared_->spare_events.push_back(std::move(event_));
}

bool Timeline::Marker::IsDone() {
  if (tick_ <= shared_->done) return true;
  const absl::StatusOr<bool> passed = shared_->driver->HasPassed(event());
  if (!passed.ok()) return true;  // Wait then gives the error at once.
  if (*passed) RaiseTick(shared_->done, tick_);
  return *passed;
}

absl::Status Timeline::Marker::Wait() {
  if (tick_ <= shared_->done) return absl::OkStatus();
  TD_RETURN_IF_ERROR(shared_->driver->Wait(event()));
  RaiseTick(shared_->done, tick_);
  return absl::OkStatus();
}

void RaiseTick(std::atomic<int64_t>& tick, int64_t to) {
  for (int64_t seen = tick; seen < to && !tick.compare_exchange_weak(seen, to);) {
  }
}

}  // namespace tensord::backends
