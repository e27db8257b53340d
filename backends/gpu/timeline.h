#pragma once

#include <absl/status/statusor.h>

#include <atomic>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>

#include "backends/device.h"
#include "backends/gpu/driver.h"

namespace tensord::backends {

// A GPU's one compute stream. Each piece of work on it gets a tick, so that a reader can wait for
// just the work that it needs, and often knows without asking the driver that this is done.
// Thread-safe.
class Timeline {
 public:
  class Marker;

  static absl::StatusOr<std::shared_ptr<Timeline>> Create(std::shared_ptr<Driver> driver);
  Timeline(std::shared_ptr<Driver> driver, Owned<OpaqueStream> stream);

  Driver& driver() const;
  Stream stream() const { return stream_.get(); }

  // Names the work that the caller has just put on the stream.
  int64_t Tick() { return ++issued_; }
  int64_t last_tick() const { return issued_; }

  // An early point after that work; null if the work is known to be done.
  absl::StatusOr<std::shared_ptr<Marker>> After(int64_t tick);

  // Notes work of this estimated length, and blocks while too much is queued: what another session
  // issues next then starts soon, and so does the end of a cancelled execution. Only for the thread
  // that issues work.
  absl::Status Pace(double nanoseconds);

 private:
  struct Shared;

  std::shared_ptr<Shared> shared_;
  Owned<OpaqueStream> stream_;
  std::atomic<int64_t> issued_ = 0;

  std::mutex mutex_;
  std::deque<std::shared_ptr<Marker>> markers_;  // Oldest first.

  std::deque<std::shared_ptr<Marker>> milestones_;
  double unmarked_nanoseconds_ = 0;
};

class Timeline::Marker final : public Event {
 public:
  Marker(std::shared_ptr<Shared> shared, Owned<OpaqueEvent> event, int64_t tick);
  ~Marker() override;

  bool IsDone() override;
  absl::Status Wait() override;

  OpaqueEvent* event() const { return event_.get(); }
  int64_t tick() const { return tick_; }

 private:
  std::shared_ptr<Shared> shared_;
  Owned<OpaqueEvent> event_;
  int64_t tick_;
};

// Moves `tick` up to `to`, unless another thread has moved it further.
void RaiseTick(std::atomic<int64_t>& tick, int64_t to);

}  // namespace tensord::backends
