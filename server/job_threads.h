// Threads for blocking jobs, which exist only while there are jobs.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace tensord::server {

// Jobs start in order. Thread-safe.
class JobThreads {
 public:
  explicit JobThreads(int max_threads) : max_threads_(max_threads) {}
  // Waits for every job.
  ~JobThreads();

  void Submit(std::function<void()> job);

 private:
  void Work();

  const size_t max_threads_;
  std::mutex mutex_;
  std::condition_variable all_done_;
  std::deque<std::function<void()>> jobs_;
  std::vector<std::thread> threads_;
  std::thread last_finished_;  // Each thread that finishes joins the one before it.
};

}  // namespace tensord::server
