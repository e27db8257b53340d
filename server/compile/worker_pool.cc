#include "server/compile/worker_pool.h"

#include <algorithm>

#include "core/status_macros.h"

namespace tensord::server {
namespace {

// A worker that holds more than this after a job is replaced, to give the memory back.
constexpr int64_t kMaxIdleWorkerBytes = int64_t{384} << 20;
// Even on a small machine, a few slow compilations must not hold up all the others.
constexpr int32_t kMinDefaultWorkers = 4;
constexpr int32_t kMaxCompileCores = 32;

}  // namespace

WorkerPool::WorkerPool(const CompileServiceOptions& options)
    : worker_program_(options.worker_program),
      settings_{.warm_targets = options.warm_targets,
                .max_memory_bytes = options.max_compile_memory_bytes,
                .max_threads = std::clamp(options.cores, 1, kMaxCompileCores),
                .secret_paths = options.secret_paths},
      time_limit_(options.max_compile_time),
      max_workers_(options.max_workers > 0 ? options.max_workers
                                           : std::max(settings_.max_threads, kMinDefaultWorkers)) {}

absl::Status WorkerPool::KeepOneWarm() {
  const std::lock_guard lock(mutex_);
  if (!idle_.empty()) return absl::OkStatus();
  TD_ASSIGN_OR_RETURN(auto worker, WorkerProcess::Start(worker_program_, settings_));
  idle_.push_back(std::move(worker));
  return absl::OkStatus();
}

absl::StatusOr<std::string> WorkerPool::Compile(compiler::Job job, std::string_view program,
                                                std::string_view tenant, std::stop_token stop) {
  std::unique_lock lock(mutex_);
  AwaitTurn(lock, tenant, stop);
  if (stop.stop_requested()) return absl::CancelledError("the compilation was cancelled");
  TD_ASSIGN_OR_RETURN(std::unique_ptr<WorkerProcess> worker, TakeWorker());
  job.threads = std::max(1, settings_.max_threads / ++running_jobs_);
  lock.unlock();

  absl::StatusOr<std::string> plan = worker->Compile(job, program, time_limit_, stop);
  ReturnWorker(std::move(worker));
  return plan;
}

void WorkerPool::AwaitTurn(std::unique_lock<std::mutex>& lock, std::string_view tenant,
                           const std::stop_token& stop) {
  const auto place = waiting_.insert(waiting_.end(), tenant);
  changed_.wait(lock, stop,
                [&] { return place == waiting_.begin() && running_jobs_ < max_workers_; });
  waiting_.erase(place);
  // The tenant's other jobs go to the back, in their order.
  waiting_.sort([&](std::string_view a, std::string_view b) { return a != tenant && b == tenant; });
  changed_.notify_all();
}

absl::StatusOr<std::unique_ptr<WorkerProcess>> WorkerPool::TakeWorker() {
  while (!idle_.empty()) {
    std::unique_ptr<WorkerProcess> worker = std::move(idle_.back());
    idle_.pop_back();
    if (worker->IsAlive()) return worker;
  }
  return WorkerProcess::Start(worker_program_, settings_);
}

void WorkerPool::ReturnWorker(std::unique_ptr<WorkerProcess> worker) {
  if (!worker->IsAlive() || worker->ResidentBytes() > kMaxIdleWorkerBytes) {
    worker.reset();
    KeepOneWarm().IgnoreError();  // The next job tries again, and reports the error.
  }
  const std::lock_guard lock(mutex_);
  if (worker) idle_.push_back(std::move(worker));
  --running_jobs_;
  changed_.notify_all();
}

}  // namespace tensord::server
