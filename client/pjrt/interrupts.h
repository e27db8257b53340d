// Ctrl-C. A first one only stops the waiting, and a second one cancels the work that the first left
// running. signal_relay.h reports the signals, and the host says whether each counts, since only it
// knows what its own handler does.
#pragma once

#include <atomic>
#include <mutex>
#include <span>
#include <vector>

#include "client/remote/queued_work.h"
#include "tensord/call_options.h"
#include "tensord/client.h"

namespace tensord::pjrt {

// Thread-safe.
class Interrupts {
 public:
  // What an interrupt has meant for the work. _native.py mirrors the numbers.
  enum class Outcome : int { kNone = 0, kWorkGoesOn = 1, kWorkCancelled = 2 };

  static Interrupts& Get();

  // Call it once for each signal that is reported. Unless the interrupt `counts`, no call fails
  // and no work is stopped. Blocks for a moment, to learn whether work is running.
  Outcome Resolve(bool counts, std::span<const Client> sessions);
  // Cancels the work that an interrupt left running. False if there is none.
  bool CancelInterruptedWork();

 private:
  friend class InterruptibleCall;

  void LetHostHearSignal();
  void StopWaiting();

  std::atomic<bool> main_thread_in_call_ = false;
  std::mutex mutex_;
  // For the main thread's calls. Each is replaced when its cancellation has done its job.
  CancelToken give_up_;
  CancelToken stop_waiting_for_room_;
  int executions_let_through_ = 0;
  std::vector<client::QueuedWork> interrupted_work_;
};

// Spans one call of the client library that may block. On the main thread, which alone hears of
// interrupts, one cancels its options' token. So it must not be a call that stops work when it
// gives up.
class InterruptibleCall {
 public:
  enum class Kind : bool {
    kFails,
    // An execution, which is to be queued at once if its token is cancelled.
    kStopsWaitingForRoom,
  };

  explicit InterruptibleCall(Kind kind = Kind::kFails);
  InterruptibleCall(const InterruptibleCall&) = delete;
  InterruptibleCall& operator=(const InterruptibleCall&) = delete;
  ~InterruptibleCall();

  const CallOptions& options() const { return options_; }
  bool interrupted() const { return options_.cancel && options_.cancel->cancelled(); }

 private:
  CallOptions options_;
};

}  // namespace tensord::pjrt
