#include "backends/gpu/gpu_profiler.h"

#include <cmath>
#include <deque>
#include <utility>

#include "core/base/status_macros.h"

namespace tensord::backends {
namespace {

// Beyond this many, the oldest lap is read and its events are used again.
constexpr size_t kMostUnreadLaps = 1024;

class GpuProfiler final : public Profiler {
 public:
  GpuProfiler(const Plan& plan, const Sequence& sequence, Timeline& timeline)
      : Profiler(plan, sequence), driver_(timeline.driver()), stream_(timeline.stream()) {}

  absl::StatusOr<Profile> Finish() override {
    for (const Lap& lap : unread_) TD_RETURN_IF_ERROR(Read(lap));
    return Profiler::Finish();
  }

 private:
  struct Lap {
    Owned<OpaqueEvent> start;
    Owned<OpaqueEvent> end;
    int32_t step = 0;
  };

  absl::Status Time(int32_t step, absl::FunctionRef<absl::Status()> issue) override {
    TD_ASSIGN_OR_RETURN(Lap lap, FreeLap());
    if (origin_ == nullptr) {
      TD_ASSIGN_OR_RETURN(origin_, driver_.CreateTimingEvent());
      TD_RETURN_IF_ERROR(driver_.Record(origin_.get(), stream_));
    }
    lap.step = step;
    TD_RETURN_IF_ERROR(driver_.Record(lap.start.get(), stream_));
    TD_RETURN_IF_ERROR(issue());
    TD_RETURN_IF_ERROR(driver_.Record(lap.end.get(), stream_));
    unread_.push_back(std::move(lap));
    return absl::OkStatus();
  }

  absl::StatusOr<Lap> FreeLap() {
    Lap lap;
    if (unread_.size() < kMostUnreadLaps) {
      TD_ASSIGN_OR_RETURN(lap.start, driver_.CreateTimingEvent());
      TD_ASSIGN_OR_RETURN(lap.end, driver_.CreateTimingEvent());
      return lap;
    }
    lap = std::move(unread_.front());
    unread_.pop_front();
    TD_RETURN_IF_ERROR(Read(lap));
    return lap;
  }

  absl::Status Read(const Lap& lap) {
    TD_RETURN_IF_ERROR(driver_.Wait(lap.end.get()));
    TD_ASSIGN_OR_RETURN(const int64_t start, NanosecondsBetween(origin_, lap.start));
    TD_ASSIGN_OR_RETURN(const int64_t took, NanosecondsBetween(lap.start, lap.end));
    // Drivers give times as floats, which grow coarse far from the origin.
    const ProfileSpan span = {lap.step, std::max(start, read_until_), took};
    read_until_ = span.start_nanoseconds + took;
    Note(span);
    return absl::OkStatus();
  }

  absl::StatusOr<int64_t> NanosecondsBetween(const Owned<OpaqueEvent>& from,
                                             const Owned<OpaqueEvent>& to) {
    TD_ASSIGN_OR_RETURN(const float ms, driver_.MillisecondsBetween(from.get(), to.get()));
    return std::llround(double{ms} * 1e6);
  }

  Driver& driver_;
  const Stream stream_;
  Owned<OpaqueEvent> origin_;
  std::deque<Lap> unread_;
  int64_t read_until_ = 0;
};

}  // namespace

std::unique_ptr<Profiler> MakeGpuProfiler(const Plan& plan, const Sequence& sequence,
                                          Timeline& timeline) {
  return std::make_unique<GpuProfiler>(plan, sequence, timeline);
}

}  // namespace tensord::backends
