// Python's global lock. JAX holds it through some calls that may wait for the server, which may in
// turn wait for a callback or for Ctrl-C to be resolved, and both of those need the lock.
#pragma once

#include <atomic>

namespace tensord::pjrt {

// PyGILState_Ensure, PyEval_SaveThread, PyEval_RestoreThread and PyGILState_Release.
struct InterpreterLock {
  int (*ensure)();
  void* (*save)();
  void (*restore)(void*);
  void (*release)(int);
};

// Leaves the lock free while it lives, whether or not this thread held it.
class UnlockedInterpreter {
 public:
  // It must last. Until this is called, the class does nothing.
  static void Use(const InterpreterLock* lock) { known_lock = lock; }

  UnlockedInterpreter() {
    if (lock_ == nullptr) return;
    state_ = lock_->ensure();
    thread_ = lock_->save();
  }
  UnlockedInterpreter(const UnlockedInterpreter&) = delete;
  UnlockedInterpreter& operator=(const UnlockedInterpreter&) = delete;
  ~UnlockedInterpreter() {
    if (lock_ == nullptr) return;
    lock_->restore(thread_);
    lock_->release(state_);
  }

 private:
  static inline std::atomic<const InterpreterLock*> known_lock = nullptr;

  const InterpreterLock* const lock_ = known_lock;
  int state_ = 0;
  void* thread_ = nullptr;
};

}  // namespace tensord::pjrt
