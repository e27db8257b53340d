#include "server/runtime/job_threads.h"

#include <algorithm>
#include <exception>
#include <utility>

namespace tensord::server {

JobThreads::JobThreads(int threads_per_tenant)
    : threads_per_tenant_(threads_per_tenant), reserve_([this] { ServeInReserve(); }) {}

JobThreads::~JobThreads() {
  {
    const MutexLock lock(mutex_);
    stopping_ = true;
    reserve_needed_.NotifyOne();
  }
  reserve_.join();
  if (last_finished_.joinable()) last_finished_.join();
}

void JobThreads::Submit(const std::string& tenant, std::function<void()> job) {
  const MutexLock lock(mutex_);
  Queue& queue = queues_[tenant];
  queue.jobs.push_back(std::move(job));
  if (queue.threads == threads_per_tenant_) return;
  try {
    threads_.emplace_back([this, &queue] { Serve(queue); });
    ++queue.threads;
  } catch (const std::exception&) {  // No thread, or no memory for one.
    if (!std::exchange(queue.is_unserved, true)) unserved_.push_back(&queue);
    reserve_needed_.NotifyOne();
  }
}

void JobThreads::RunFirstJob(Queue& queue) {
  std::function<void()> job = std::move(queue.jobs.front());
  queue.jobs.pop_front();
  const MutexUnlock unlock(mutex_);
  std::exchange(job, nullptr)();
}

void JobThreads::ServeInReserve() {
  const MutexLock lock(mutex_);
  while (true) {
    // A job that is still running may submit another.
    while (unserved_.empty() && !(stopping_ && threads_.empty())) reserve_needed_.Wait(mutex_);
    if (unserved_.empty()) return;
    Queue& queue = *unserved_.front();
    unserved_.pop_front();
    queue.is_unserved = !queue.jobs.empty();
    if (!queue.is_unserved) continue;
    unserved_.push_back(&queue);
    RunFirstJob(queue);
  }
}

void JobThreads::Serve(Queue& queue) {
  std::thread previous;
  {
    const MutexLock lock(mutex_);
    while (!queue.jobs.empty()) RunFirstJob(queue);
    --queue.threads;
    const auto self = std::ranges::find(threads_, std::this_thread::get_id(), &std::thread::get_id);
    previous = std::exchange(last_finished_, std::move(*self));
    threads_.erase(self);
    if (stopping_) reserve_needed_.NotifyOne();
  }
  if (previous.joinable()) previous.join();
}

}  // namespace tensord::server
