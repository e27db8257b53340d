// Threads for blocking jobs. All but one exist only while there are jobs.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <string>
#include <thread>
#include <vector>

#include "core/base/mutex.h"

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

  void Serve(Queue& queue) ABSL_LOCKS_EXCLUDED(mutex_);
  void ServeInReserve() ABSL_LOCKS_EXCLUDED(mutex_);
  // Releases the lock meanwhile.
  void RunFirstJob(Queue& queue) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const int threads_per_tenant_;
  Mutex mutex_;
  std::map<std::string, Queue> queues_ ABSL_GUARDED_BY(mutex_);
  std::vector<std::thread> threads_ ABSL_GUARDED_BY(mutex_);
  // Each thread that finishes joins the one before it.
  std::thread last_finished_ ABSL_GUARDED_BY(mutex_);
  CondVar reserve_needed_;
  // Those for which no thread could be started.
  std::deque<Queue*> unserved_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::thread reserve_;
};

}  // namespace tensord::server
