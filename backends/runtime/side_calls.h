// A library's long call cannot be cut into turns, so it gets a thread of its own.
#pragma once

#include <absl/status/statusor.h>

#include <chrono>
#include <condition_variable>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>

namespace tensord::backends {

// Thread-safe.
class SideCall {
 public:
  // Nothing if the call is still running then.
  std::optional<absl::Status> WaitUntil(std::chrono::steady_clock::time_point deadline);
  void Wait();
  // Lets go of `holder` when the call has returned.
  void Hold(std::shared_ptr<void> holder);

 private:
  friend class SideCalls;

  void End(const absl::Status& status);

  std::mutex mutex_;
  std::condition_variable ended_;
  std::optional<absl::Status> status_;
  std::shared_ptr<void> holder_;
};

// Those of one device. It waits for them when it is destroyed. One thread at a time may start one.
class SideCalls {
 public:
  // Null while `owner` has as many long ones, or short ones, as anyone may. Those of cancelled
  // executions count too.
  absl::StatusOr<std::shared_ptr<SideCall>> Start(const void* owner, bool is_long,
                                                  std::function<absl::Status()> call);
  void AwaitAll() { entries_.clear(); }
  // On any device of this process.
  static bool IsAnyRunning();

 private:
  struct Entry {
    const void* owner = nullptr;
    bool is_long = false;
    std::shared_ptr<SideCall> call;
    std::jthread thread;
  };

  std::list<Entry> entries_;
};

}  // namespace tensord::backends
