// Keeps compile workers warm, and lends each to one job at a time.
#pragma once

#include <absl/status/statusor.h>

#include <condition_variable>
#include <deque>
#include <list>
#include <memory>
#include <set>
#include <stop_token>
#include <string>
#include <string_view>

#include "core/base/mutex.h"
#include "server/compile/compile_service.h"
#include "server/compile/worker_process.h"

namespace tensord::server {

// A worker belongs for life to the tenant of its first job, so a program that subverts one learns
// nothing of other tenants. Workers are started as jobs need them. Thread-safe.
class WorkerPool {
 public:
  explicit WorkerPool(const CompileServiceOptions& options);

  // Starts a worker that belongs to nobody yet, unless there is one, so that the next tenant who
  // needs one does not wait for it to warm up.
  absl::Status KeepOneSpare();

  // Waits for the job's turn, and gives the encoded plan. Up to `max_workers` jobs run at once,
  // and the next is that of the tenant with the fewest running. A tenant with none running waits
  // only once twice as many run, so another's slow jobs do not hold it up.
  absl::StatusOr<std::string> Compile(compiler::Job job, std::string_view program,
                                      std::string_view tenant, std::stop_token stop);

 private:
  using Worker = std::unique_ptr<WorkerProcess>;
  using Queue = std::list<std::string_view>;

  struct IdleWorker {
    std::string tenant;
    Worker process;
  };

  void AwaitTurn(std::string_view tenant, const std::stop_token& stop)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool MayStart(Queue::const_iterator job) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Null if the tenant has none idle, and there is no spare.
  Worker TakeWarmWorker(std::string_view tenant) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  void KeepForLater(Worker worker, std::string_view tenant);

  const std::string worker_program_;
  const WorkerSettings settings_;
  const std::chrono::milliseconds time_limit_;
  const size_t max_workers_;

  Mutex mutex_;
  std::condition_variable_any changed_;
  // The tenant of each job.
  Queue waiting_ ABSL_GUARDED_BY(mutex_);
  std::multiset<std::string_view> running_ ABSL_GUARDED_BY(mutex_);
  std::deque<IdleWorker> idle_ ABSL_GUARDED_BY(mutex_);  // The one used last comes first.
  Worker spare_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tensord::server
