#include "server/runtime/job_threads.h"

#include <algorithm>
#include <exception>
#include <utility>

namespace tensord::server {

JobThreads::JobThreads(int threads_per_tenant)
    : threads_per_tenant_(threads_per_tenant), reserve_([this] { WorkInReserve(); }) {}

JobThreads::~JobThreads() {
  std::unique_lock lock(mutex_);
  stopping_ = true;
  reserve_needed_.notify_one();
  lock.unlock();
  reserve_.join();
  if (last_finished_.joinable()) last_finished_.join();
}

void JobThreads::Submit(const std::string& tenant, std::function<void()> job) {
  const std::lock_guard lock(mutex_);
  Queue& queue = queues_[tenant];
  queue.jobs.push_back(std::move(job));
  if (queue.threads == threads_per_tenant_) return;
  try {
    threads_.emplace_back([this, &queue] { Work(queue); });
    ++queue.threads;
  } catch (const std::exception&) {  // No thread, or no memory for one.
    if (!std::exchange(queue.is_unserved, true)) unserved_.push_back(&queue);
    reserve_needed_.notify_one();
  }
}

void JobThreads::RunFirstJob(Queue& queue, std::unique_lock<std::mutex>& lock) {
  std::function<void()> job = std::move(queue.jobs.front());
  queue.jobs.pop_front();
  lock.unlock();
  std::exchange(job, nullptr)();
  lock.lock();
}

void JobThreads::WorkInReserve() {
  std::unique_lock lock(mutex_);
  while (true) {
    // A job that is still running may submit another.
    reserve_needed_.wait(lock,
                         [&] { return !unserved_.empty() || (stopping_ && threads_.empty()); });
    if (unserved_.empty()) return;
    Queue& queue = *unserved_.front();
    unserved_.pop_front();
    queue.is_unserved = !queue.jobs.empty();
    if (!queue.is_unserved) continue;
    unserved_.push_back(&queue);
    RunFirstJob(queue, lock);
  }
}

void JobThreads::Work(Queue& queue) {
  std::unique_lock lock(mutex_);
  while (!queue.jobs.empty()) RunFirstJob(queue, lock);
  --queue.threads;
  const auto self = std::ranges::find(threads_, std::this_thread::get_id(), &std::thread::get_id);
  std::thread previous = std::exchange(last_finished_, std::move(*self));
  threads_.erase(self);
  if (stopping_) reserve_needed_.notify_one();
  lock.unlock();
  if (previous.joinable()) previous.join();
}

}  // namespace tensord::server
