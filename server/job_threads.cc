#include "server/job_threads.h"

#include <algorithm>
#include <utility>

namespace tensord::server {

JobThreads::~JobThreads() {
  std::unique_lock lock(mutex_);
  all_done_.wait(lock, [&] { return threads_.empty(); });
  if (last_finished_.joinable()) last_finished_.join();
}

void JobThreads::Submit(std::function<void()> job) {
  const std::lock_guard lock(mutex_);
  jobs_.push_back(std::move(job));
  if (threads_.size() < max_threads_) threads_.emplace_back([this] { Work(); });
}

void JobThreads::Work() {
  std::unique_lock lock(mutex_);
  while (!jobs_.empty()) {
    std::function<void()> job = std::move(jobs_.front());
    jobs_.pop_front();
    lock.unlock();
    std::exchange(job, nullptr)();
    lock.lock();
  }
  const auto self = std::ranges::find(threads_, std::this_thread::get_id(), &std::thread::get_id);
  std::thread previous = std::exchange(last_finished_, std::move(*self));
  threads_.erase(self);
  all_done_.notify_all();
  lock.unlock();
  if (previous.joinable()) previous.join();
}

}  // namespace tensord::server
