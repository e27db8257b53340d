// Keeps a client that reads nothing close behind its device.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/status/statusor.h>

#include <chrono>
#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>

#include "client/link/session_link.h"
#include "client/remote/callback_times.h"

namespace tensord::client {

// How long one execution of a program is expected to take. Its device's Pacer guards it.
class ProgramTime {
 public:
  explicit ProgramTime(const v1::CompileReply& compiled);

 private:
  friend class Pacer;

  void Expect(std::chrono::nanoseconds each);
  void Learn(const v1::ProgressReply::ProgramTime& totals);
  // The executions since the last totals will not count.
  void Disregard(const v1::ProgressReply::ProgramTime& totals) { last_totals_ = totals; }

  const uint64_t handle_;
  std::chrono::nanoseconds each_{0};
  bool has_run_ = false;
  v1::ProgressReply::ProgramTime last_totals_;
};

// Bounds the executions that a session has queued on one device by their expected time: about a
// second and a round trip, besides the longest one. So a progress bar or a time limit in the
// caller's loop tells the truth, and the device still never waits for the network.
//
// After each stretch of executions it sends a ProgressRequest. The reply says that the stretch is
// through, and how long its programs really take.
//
// A host callback may be waiting for something that the caller does only after queuing more. So the
// bound doubles with each second that an execution spends in its callbacks, and is lifted in the
// end.
//
// Thread-safe.
class Pacer : public std::enable_shared_from_this<Pacer> {
 public:
  // `device` is its name on the daemon. All of a client's pacers share `callbacks`, since a copy
  // can make work on any device wait for a callback.
  Pacer(std::shared_ptr<SessionLink> link, std::string device,
        std::shared_ptr<CallbackTimes> callbacks)
      : link_(std::move(link)), device_(std::move(device)), callbacks_(std::move(callbacks)) {}

  // Blocks while too much is queued. Giving up stops no work.
  absl::Status WaitForRoom(const CallOptions& call);
  // Call it after sending an execution.
  void Count(const std::shared_ptr<ProgramTime>& program);

 private:
  // How often each program is to run.
  using Executions = absl::flat_hash_map<std::shared_ptr<ProgramTime>, int64_t>;

  struct Stretch {
    Executions executions;
    Clock::time_point sent;
    std::shared_ptr<Pending> through;
    // A callback may have waited for the caller, which says nothing about the program's time.
    bool was_held_up = false;
  };

  // Null if there is room.
  std::shared_ptr<Pending> NextToWaitFor();
  void Finish(std::list<Stretch>::iterator stretch, const absl::StatusOr<v1::Reply*>& reply);
  // These run under the lock.
  bool HasRoom() const;
  void AdjustToCallbacks();
  void CloseStretch();
  void Recount();

  const std::shared_ptr<SessionLink> link_;
  const std::string device_;
  const std::shared_ptr<CallbackTimes> callbacks_;

  std::mutex mutex_;
  std::list<Stretch> asked_;  // Oldest first.
  Executions open_;           // Sent since the last ProgressRequest.
  std::chrono::nanoseconds open_time_{0};
  // Of the executions in both.
  std::chrono::nanoseconds queued_time_{0};
  std::chrono::nanoseconds longest_{0};
  // The shortest seen, since a broken connection makes some look very long.
  std::optional<std::chrono::nanoseconds> round_trip_;
  // How often the bound has been doubled for a callback, and until when that holds.
  int64_t doublings_ = 0;
  Clock::time_point doubled_until_;
};

}  // namespace tensord::client
