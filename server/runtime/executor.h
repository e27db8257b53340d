// Issues the work of all sessions to a device, in turns.
#pragma once

#include <absl/status/status.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <utility>

#include "server/runtime/share.h"
#include "server/runtime/usage.h"

namespace tensord::server {

using Clock = std::chrono::steady_clock;

class WorkQueue;

enum class Progress : uint8_t {
  kDone,
  kYield,    // Run it again in the queue's next turn.
  kBlocked,  // The task has arranged for the queue to be woken.
};

// One step of a session's work. It never waits for a client.
class Work {
 public:
  virtual ~Work() = default;
  virtual Progress Run(WorkQueue& queue, Clock::time_point end_of_turn) = 0;
  // Called instead of Run, or between two calls of it.
  virtual void Abort(const absl::Status& reason) = 0;
  // Whether it takes less time than waking another thread would.
  virtual bool brief() const = 0;
};

// A brief task. `step` is given OK to run, or the reason why it is aborted.
std::unique_ptr<Work> MakeWork(std::function<Progress(const absl::Status&)> step);

// Owns the thread that runs its queues' tasks. Only one task runs at a time. The device's time is
// divided equally among the tenants that have work, and a tenant's among its sessions.
class Executor {
 public:
  Executor();
  ~Executor() { Stop(); }

  // Runs what is still runnable, so cancel the queues first. They may still be woken afterwards.
  void Stop();

  // Starts the tasks that were enqueued. If the executor is idle, the brief ones run on this
  // thread, which must hold no lock.
  void Kick();

  // For all of one session's queues on this executor.
  std::shared_ptr<Share> NewSessionShare(const std::string& tenant);

 private:
  friend class WorkQueue;

  // Which tasks a turn may take from the front of its queue.
  enum class Scope : uint8_t { kAborted, kBrief, kAll };

  void RunForever();
  // These run under the lock. Those that take it release it meanwhile.
  bool HasWork() const { return waiting_queues_ > 0 || !cancelled_.empty(); }
  void Schedule(WorkQueue& queue);
  void TakeNextTurn(std::unique_lock<std::mutex>& lock, Scope scope);
  void TakeTurn(std::unique_lock<std::mutex>& lock, WorkQueue& queue, Scope scope);

  std::mutex mutex_;  // Also guards the queues.
  std::condition_variable has_work_;
  const std::shared_ptr<Share> device_share_ = std::make_shared<Share>();
  std::map<std::string, std::shared_ptr<Share>> tenant_shares_;
  int64_t waiting_queues_ = 0;
  // Lanes with tasks to abort. They go ahead of all others, so that stopped work frees its memory
  // at once, however busy the device is.
  std::deque<std::shared_ptr<WorkQueue>> cancelled_;
  bool busy_ = false;
  bool stopping_ = false;
  std::thread thread_;
};

// One session's tasks for one device, which run in order. Thread-safe.
class WorkQueue : public std::enable_shared_from_this<WorkQueue> {
 public:
  // What it has done and is doing.
  struct Summary {
    int64_t queued_steps = 0;
    int64_t executions = 0;
    Clock::duration busy_time{};
    std::string running;
  };

  WorkQueue(Executor& executor, DeviceUsage& usage, std::shared_ptr<Share> session_share)
      : executor_(executor), usage_(usage), share_(std::move(session_share)) {}

  // The task may not start until the executor is kicked.
  void Enqueue(std::unique_ptr<Work> task);
  // The serial number that the next task will have.
  uint64_t next_serial() const { return last_serial_ + 1; }
  // Aborts the tasks whose numbers lie in [first, last].
  void Cancel(uint64_t first, uint64_t last, const absl::Status& reason);
  void Wake();
  // A paused queue keeps its tasks, and gets no turn except to abort them.
  void SetPaused(bool paused);
  bool idle() const;

  // The task that is running calls this when it starts a program.
  void CountExecution(const std::shared_ptr<const Plan>& plan);
  // For the task that is running: how long the queue waited for this turn. Only the first call of a
  // turn gives it, so that it is counted once.
  Clock::duration TakeWaitForTurn() { return std::exchange(wait_for_turn_, {}); }
  Summary Summarize() const;

  // Memory that uploads have taken before their turn in this queue.
  std::atomic<int64_t> bytes_reserved_early = 0;

 private:
  friend class Executor;

  struct Entry {
    std::unique_ptr<Work> task;
    uint64_t serial = 0;
    absl::Status abort_reason;
  };

  Executor& executor_;
  DeviceUsage& usage_;
  Share share_;
  Clock::time_point waiting_since_;
  Clock::duration wait_for_turn_{};
  int64_t executions_ = 0;
  Clock::duration busy_time_{};
  std::weak_ptr<const Plan> last_plan_;
  std::deque<Entry> entries_;
  std::atomic<uint64_t> last_serial_ = 0;
  bool is_among_cancelled_ = false;
  bool paused_ = false;
};

}  // namespace tensord::server
