#include "server/job_threads.h"

#include <algorithm>
#include <utility>

namespace tensord::server {

JobThreads::~JobThreads() {
  std::unique_lock lock(mutex_);
  all_done_.wait(lock, [&] { return threads_.empty(); });
  if (last_finished_.joinable()) last_finished_.join();
}

void JobThreads::Submit(const std::string& tenant, std::function<void()> job) {
  const std::lock_guard lock(mutex_);
  Queue& queue = queues_[tenant];
  queue.jobs.push_back(std::move(job));
  if (queue.threads == threads_per_tenant_) return;
  threads_.emplace_back([this, &queue] { Work(queue); });
  ++queue.threads;
}

void JobThreads::Work(Queue& queue) {
  std::unique_lock lock(mutex_);
  while (!queue.jobs.empty()) {
    std::function<void()> job = std::move(queue.jobs.front());
    queue.jobs.pop_front();
    lock.unlock();
    std::exchange(job, nullptr)();
    lock.lock();
  }
  --queue.threads;
  const auto self = std::ranges::find(threads_, std::this_thread::get_id(), &std::thread::get_id);
  std::thread previous = std::exchange(last_finished_, std::move(*self));
  threads_.erase(self);
  all_done_.notify_all();
  lock.unlock();
  if (previous.joinable()) previous.join();
}

}  // namespace tensord::server
