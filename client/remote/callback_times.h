// How long a client's host callbacks have kept their executions waiting.
#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <optional>

#include "client/link/pending.h"

namespace tensord::client {

// The threads that run callbacks write it, and the client's pacers read it. Thread-safe.
class CallbackTimes {
  struct Entry {
    std::shared_ptr<const Pending> done;
    Clock::duration earlier_calls{0};
    std::optional<Clock::time_point> call_began;
  };

 public:
  // Adds up one execution's time in the user's code. The CallbackTimes must outlive it.
  class Timer {
   public:
    Timer(CallbackTimes& times, std::shared_ptr<const Pending> done);
    Timer(const Timer&) = delete;
    Timer& operator=(const Timer&) = delete;
    ~Timer();

    void BeginCall();
    void EndCall();

   private:
    CallbackTimes& times_;
    std::list<Entry>::iterator entry_;
  };

  // The most that any unfinished execution has spent in its callbacks. All its calls count
  // together, since a program may also wait for something by asking again and again.
  Clock::duration Longest();

 private:
  std::mutex mutex_;
  std::list<Entry> entries_;
};

}  // namespace tensord::client
