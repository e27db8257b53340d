// Threads for blocking jobs. All but one exist only while there are jobs.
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
// order. While the system refuses new threads, one that is kept in reserve does the jobs of all
// tenants in turn, so a job is late but never lost. Thread-safe.
class JobThreads {
 public:
  explicit JobThreads(int threads_per_tenant);
  // Waits for every job.
  ~JobThreads();

  void Submit(const std::string& tenant, std::function<void()> job);

 private:
  struct Queue {
    std::deque<std::function<void()>> jobs;
    int threads = 0;
    bool is_unserved = false;
  };

  void Work(Queue& queue);
  void WorkInReserve();
  // Releases the lock meanwhile.
  static void RunFirstJob(Queue& queue, std::unique_lock<std::mutex>& lock);

  const int threads_per_tenant_;
  std::mutex mutex_;
  std::map<std::string, Queue> queues_;
  std::vector<std::thread> threads_;
  std::thread last_finished_;  // Each thread that finishes joins the one before it.
  std::condition_variable reserve_needed_;
  std::deque<Queue*> unserved_;  // Those for which no thread could be started.
  bool stopping_ = false;
  std::thread reserve_;
};

}  // namespace tensord::server
