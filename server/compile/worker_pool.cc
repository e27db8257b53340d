#include "server/compile/worker_pool.h"

#include <absl/cleanup/cleanup.h>

#include <algorithm>

#include "core/base/status_macros.h"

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

absl::Status WorkerPool::KeepOneSpare() {
  const MutexLock lock(mutex_);
  if (spare_ != nullptr) return absl::OkStatus();
  TD_ASSIGN_OR_RETURN(spare_, WorkerProcess::Start(worker_program_, settings_));
  return absl::OkStatus();
}

absl::StatusOr<std::string> WorkerPool::Compile(compiler::Job job, std::string_view program,
                                                std::string_view tenant, std::stop_token stop) {
  Worker worker;
  std::multiset<std::string_view>::iterator running;
  {
    const MutexLock lock(mutex_);
    AwaitTurn(tenant, stop);
    if (stop.stop_requested()) return absl::CancelledError("the compilation was cancelled");
    worker = TakeWarmWorker(tenant);
    running = running_.insert(tenant);
    job.threads = std::max(1, settings_.max_threads / static_cast<int32_t>(running_.size()));
  }
  const absl::Cleanup end_turn = [&] {
    const MutexLock relock(mutex_);
    running_.erase(running);
    changed_.notify_all();
  };

  if (worker == nullptr) {
    TD_ASSIGN_OR_RETURN(worker, WorkerProcess::Start(worker_program_, settings_));
  }
  absl::StatusOr<std::string> plan = worker->Compile(job, program, time_limit_, stop);
  KeepForLater(std::move(worker), tenant);
  return plan;
}

void WorkerPool::AwaitTurn(std::string_view tenant, const std::stop_token& stop) {
  const auto place = waiting_.insert(waiting_.end(), tenant);
  changed_.wait(mutex_, stop, [&] {
    mutex_.AssertHeld();
    return MayStart(place);
  });
  waiting_.erase(place);
  // The tenant's other jobs go to the back, in their order.
  waiting_.sort([&](std::string_view a, std::string_view b) { return a != tenant && b == tenant; });
  changed_.notify_all();
}

bool WorkerPool::MayStart(Queue::const_iterator job) const {
  const auto jobs_running = [&](std::string_view tenant) {
    mutex_.AssertHeld();
    return running_.count(tenant);
  };
  return running_.size() < (jobs_running(*job) == 0 ? 2 * max_workers_ : max_workers_) &&
         job == std::ranges::min_element(waiting_, {}, jobs_running);
}

WorkerPool::Worker WorkerPool::TakeWarmWorker(std::string_view tenant) {
  std::erase_if(idle_, [](const IdleWorker& idle) { return !idle.process->IsAlive(); });
  if (const auto own = std::ranges::find(idle_, tenant, &IdleWorker::tenant); own != idle_.end()) {
    Worker worker = std::move(own->process);
    idle_.erase(own);
    return worker;
  }
  Worker spare = std::move(spare_);
  return spare != nullptr && spare->IsAlive() ? std::move(spare) : nullptr;
}

void WorkerPool::KeepForLater(Worker worker, std::string_view tenant) {
  if (!worker->IsAlive() || worker->ResidentBytes() > kMaxIdleWorkerBytes) {
    worker.reset();
    return KeepOneSpare().IgnoreError();  // The next job tries again, and reports the error.
  }
  Worker surplus;  // Killing it takes time, so that happens after the lock is released.
  const MutexLock lock(mutex_);
  idle_.push_front({std::string(tenant), std::move(worker)});
  if (idle_.size() <= 2 * max_workers_) return;
  surplus = std::move(idle_.back().process);
  idle_.pop_back();
}

}  // namespace tensord::server
