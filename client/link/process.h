// Being a guest in someone else's process: forks, and the library's threads.
#pragma once

#include <absl/status/status.h>

#include <cstdint>
#include <functional>
#include <string>
#include <thread>
#include <vector>

namespace tensord::client {

// Call it before the first thread is started.
void WatchForForks();
// In a child that was forked after that, the threads are gone and any lock may be held for ever. So
// every entry point asks this first, and destructors then do nothing.
bool InForkedChild();
absl::Status CheckNotForked();

// "train[4711]@laptop".
std::string DescribeProcess();

// Marks a thread while the library needs it, as it does its own and any that runs a callback.
class InsideLibrary {
 public:
  InsideLibrary();
  InsideLibrary(const InsideLibrary&) = delete;
  InsideLibrary& operator=(const InsideLibrary&) = delete;
  ~InsideLibrary();

  // If so, this thread must not wait for the library's other threads.
  static bool Now();
};

// The Request.queue of this thread's requests. It is 0 except on threads that run callbacks.
uint32_t ThreadQueue();
void SetThreadQueue(uint32_t queue);

// Threads that own what they use, so that they can be left to finish alone. Not thread-safe.
class ThreadGroup {
 public:
  ThreadGroup() = default;
  ThreadGroup(ThreadGroup&&) = default;
  ThreadGroup& operator=(ThreadGroup&&) = delete;
  // Waits for them unless this thread is inside the library.
  ~ThreadGroup();

  absl::Status Start(std::function<void()> body);
  size_t size() const { return threads_.size(); }

 private:
  std::vector<std::thread> threads_;
};

}  // namespace tensord::client
