// Warnings that a caller can cause at will, and so must not be able to fill the log with.
#pragma once

#include <absl/base/thread_annotations.h>
#include <absl/synchronization/mutex.h>

#include <chrono>
#include <cstdint>
#include <string>

namespace tensord::server {

// Logs the first few of each minute, and the others only at the level debug. Thread-safe.
class LimitedWarnings {
 public:
  void Warn(const std::string& text) ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  absl::Mutex mutex_;
  std::chrono::steady_clock::time_point minute_ends_ ABSL_GUARDED_BY(mutex_);
  int64_t count_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace tensord::server
