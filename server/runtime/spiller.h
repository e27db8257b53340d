// Makes room on one device, and brings spilled tensors back to it.
#pragma once

#include <absl/status/statusor.h>

#include <atomic>
#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <utility>
#include <vector>

#include "core/base/mutex.h"
#include "server/runtime/job_threads.h"
#include "server/runtime/promise.h"
#include "server/runtime/reclaimer.h"
#include "server/runtime/spill_plan.h"

namespace tensord::server {

// What must be on a device at one time.
struct Need {
  std::vector<std::shared_ptr<Storage>> inputs;
  std::vector<int64_t> new_blocks;  // Their sizes.
  absl::Status failure;             // Of an attempt without a Spiller, if there was one.
  bool blocks_a_thread = false;     // Then it is met even while its client is absent.
};

// One Need that is waiting, or has been met. Destroying it withdraws the request, or gives up the
// room: then take the memory at once, and ask again if another was quicker.
class RoomRequest {
 public:
  RoomRequest(RoomRequest&&) = default;
  ~RoomRequest();

  Awaitable& answer() const;
  // Once the answer is ready: OK if the inputs are on the device and the blocks fit.
  absl::Status outcome() const;

 private:
  friend class Spiller;
  struct State;

  explicit RoomRequest(std::shared_ptr<State> state) : state_(std::move(state)) {}

  std::shared_ptr<State> state_;
};

// It tries, in this order: spilling what no work holds; waiting for other sessions' running work;
// and ending absent sessions. A thread of its own serves the requests, oldest first, so the device
// goes on with work that has its memory. Thread-safe.
class Spiller {
 public:
  // `longest_deadlock` is how long a session with a running execution waits for others' memory.
  Spiller(backends::Device& device, SpillPlaces places, Clock::duration longest_deadlock,
          JobThreads& threads);

  backends::Device& device() const { return device_; }
  const std::shared_ptr<StorageList>& storages() const { return storages_; }

  // Whether an execution that holds this much may start without asking. Large ones may not while
  // an earlier request is waiting for running work, which might otherwise never stop.
  bool MayGoAhead(SessionHoldings& session, int64_t bytes) const {
    return bytes <= room_beside_waiters_ || IsExemptFromWaiting(session);
  }

  RoomRequest Request(Reclaimer asker, Need need) ABSL_LOCKS_EXCLUDED(mutex_);
  // The same for a thread that may block, with no lock held. It gives up the room as it returns.
  // Fails with CANCELLED when `abandoned` says so.
  absl::Status AwaitRoom(const Reclaimer& asker, Need need, const std::function<bool()>& abandoned);
  // Holds `storage`, after bringing it back if need be. Blocks in the same way.
  absl::StatusOr<Hold> AwaitHold(const Reclaimer& asker, Storage& storage,
                                 const std::function<bool()>& abandoned);

  // Fails all requests, now and later, and waits for its thread.
  void Stop() ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  using State = RoomRequest::State;
  using Requests = std::vector<std::shared_ptr<State>>;

  enum class Step : uint8_t { kAnswered, kTryAgain, kWaitForWork, kWaitForSessions };

  static constexpr int64_t kAnySize = std::numeric_limits<int64_t>::max();

  bool IsExemptFromWaiting(SessionHoldings& session) const;
  void Serve() ABSL_LOCKS_EXCLUDED(mutex_);
  // One attempt for each. True if any should be tried again at once.
  bool ServeOnce(const Requests& requests);
  Step Attempt(State& request);
  int64_t MissingBytes(const State& request) const;
  int64_t MissingQuota(const State& request) const;
  // What neither spilling nor waiting can provide.
  Shortage ShortageFor(const State& request) const;
  Step Grant(State& request);
  // After a failure to get `bytes` of the device.
  Step Recover(State& request, const absl::Status& failure, int64_t bytes);
  Step Refuse(State& request) const;

  backends::Device& device_;
  const SpillPlaces places_;
  const Clock::duration longest_deadlock_;
  JobThreads& threads_;
  const std::shared_ptr<StorageList> storages_ = std::make_shared<StorageList>();
  std::atomic<int64_t> room_beside_waiters_ = kAnySize;

  Mutex mutex_;
  CondVar changed_;
  Requests new_requests_ ABSL_GUARDED_BY(mutex_);
  bool is_serving_ ABSL_GUARDED_BY(mutex_) = false;
  bool is_stopping_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace tensord::server
