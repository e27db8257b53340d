// The standard mutex, with the annotations by which Clang checks that data is used under its lock.
// Abseil's has them too, but ThreadSanitizer cannot see into a system's build of it.
#pragma once

#include <absl/base/thread_annotations.h>

#include <chrono>
#include <condition_variable>
#include <mutex>

// With ABSL_UNLOCK_FUNCTION, Clang would not know that the scope's end takes the mutex again.
#ifdef __clang__
#define TD_RELEASES_FOR_SCOPE(mutex) __attribute__((release_capability(mutex)))
#else
#define TD_RELEASES_FOR_SCOPE(mutex)
#endif

namespace tensord {

class ABSL_LOCKABLE Mutex {
 public:
  void lock() ABSL_EXCLUSIVE_LOCK_FUNCTION() { mutex_.lock(); }
  void unlock() ABSL_UNLOCK_FUNCTION() { mutex_.unlock(); }
  // Tells the analysis what it cannot see, such as that a lambda runs under the lock.
  void AssertHeld() const ABSL_ASSERT_EXCLUSIVE_LOCK() {}

 private:
  friend class CondVar;

  std::mutex mutex_;
};

class ABSL_SCOPED_LOCKABLE MutexLock {
 public:
  explicit MutexLock(Mutex& mutex) ABSL_EXCLUSIVE_LOCK_FUNCTION(mutex) : mutex_(mutex) {
    mutex_.lock();
  }
  MutexLock(const MutexLock&) = delete;
  MutexLock& operator=(const MutexLock&) = delete;
  ~MutexLock() ABSL_UNLOCK_FUNCTION() { mutex_.unlock(); }

 private:
  Mutex& mutex_;
};

// Releases a mutex that is held, for as long as it lives.
class ABSL_SCOPED_LOCKABLE MutexUnlock {
 public:
  explicit MutexUnlock(Mutex& mutex) TD_RELEASES_FOR_SCOPE(mutex) : mutex_(mutex) {
    mutex_.unlock();
  }
  MutexUnlock(const MutexUnlock&) = delete;
  MutexUnlock& operator=(const MutexUnlock&) = delete;
  ~MutexUnlock() ABSL_UNLOCK_FUNCTION() { mutex_.lock(); }

 private:
  Mutex& mutex_;
};

// Both waits may return for no reason, so call them in a loop.
class CondVar {
 public:
  void Wait(Mutex& mutex) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    std::unique_lock lock(mutex.mutex_, std::adopt_lock);
    condition_.wait(lock);  // NOLINT(bugprone-spuriously-wake-up-functions)
    lock.release();
  }

  // False if the time ran out.
  bool WaitFor(Mutex& mutex, std::chrono::nanoseconds time) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    std::unique_lock lock(mutex.mutex_, std::adopt_lock);
    // NOLINTNEXTLINE(bugprone-spuriously-wake-up-functions)
    const std::cv_status status = condition_.wait_for(lock, time);
    lock.release();
    return status == std::cv_status::no_timeout;
  }

  void NotifyOne() { condition_.notify_one(); }
  void NotifyAll() { condition_.notify_all(); }

 private:
  std::condition_variable condition_;
};

}  // namespace tensord
