// Threads for blocking jobs, which exist only while there are jobs.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

namespace tensord::server {

// Each tenant has threads of its own, so none waits for another's jobs. A tenant's jobs start in
// order. Thread-safe.
class JobThreads {
 public:
  explicit JobThreads(int threads_per_tenant) : threads_per_tenant_(threads_per_tenant) {}
  // Waits for every job.
  ~JobThreads();

  void Submit(const std::string& tenant, std::function<void()> job);

 private:
  struct Queue {
    std::deque<std::function<void()>> jobs;
    int threads = 0;
  };

  void Work(Queue& queue);

  const int threads_per_tenant_;
  std::mutex mutex_;
  std::condition_variable all_done_;
  std::map<std::string, Queue> queues_;
  std::vector<std::thread> threads_;
  std::thread last_finished_;  // Each thread that finishes joins the one before it.
};

}  // namespace tensord::server
