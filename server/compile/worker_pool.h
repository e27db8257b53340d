// Keeps compile workers warm, and lends each to one job at a time.
#pragma once

#include <absl/status/statusor.h>

#include <condition_variable>
#include <list>
#include <memory>
#include <mutex>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "server/compile/compile_service.h"
#include "server/compile/worker_process.h"

namespace tensord::server {

// Thread-safe. Workers are started as jobs need them.
class WorkerPool {
 public:
  explicit WorkerPool(const CompileServiceOptions& options);

  // Starts a worker unless one is idle, so that the next job need not wait for it.
  absl::Status KeepOneWarm();

  // Waits for a free worker, and gives the encoded plan. Tenants who wait take turns.
  absl::StatusOr<std::string> Compile(compiler::Job job, std::string_view program,
                                      std::string_view tenant, std::stop_token stop);

 private:
  void AwaitTurn(std::unique_lock<std::mutex>& lock, std::string_view tenant,
                 const std::stop_token& stop);
  absl::StatusOr<std::unique_ptr<WorkerProcess>> TakeWorker();  // Requires mutex_.
  void ReturnWorker(std::unique_ptr<WorkerProcess> worker);

  const std::string worker_program_;
  const WorkerSettings settings_;
  const std::chrono::milliseconds time_limit_;
  const int32_t max_workers_;

  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::list<std::string_view> waiting_;  // The tenant of each job.
  int32_t running_jobs_ = 0;
  std::vector<std::unique_ptr<WorkerProcess>> idle_;  // The last has the warmest caches.
};

}  // namespace tensord::server
