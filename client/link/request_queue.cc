#include "client/link/request_queue.h"

#include <utility>

#include "client/link/process.h"
#include "proto/wire/convert.h"
#include "proto/wire/framing.h"

namespace tensord::client {

void RequestQueue::Add(const v1::Request& request) {
  AddReleases();
  if (ThreadQueue() == 0) return Append(request);
  v1::Request from_callback = request;
  from_callback.set_queue(ThreadQueue());
  Append(from_callback);
}

void RequestQueue::Append(const v1::Request& request) {
  wire::AppendElement(v1::SessionRequest::kRequestsFieldNumber, request, open_);
  open_requests_weight_ += wire::WeightOf(request);
}

void RequestQueue::Release(uint64_t handle) { releases_.mutable_release()->add_handles(handle); }

void RequestQueue::AddReleases() {
  if (releases_.release().handles().empty()) return;
  Append(releases_);
  releases_.mutable_release()->clear_handles();
}

int64_t RequestQueue::open_bytes() const {
  return std::ssize(open_) + 2 * releases_.release().handles_size();
}

const RequestQueue::Batch* RequestQueue::Cut() {
  AddReleases();
  if (open_.empty()) return nullptr;
  const int64_t weight = std::ssize(open_) + std::exchange(open_requests_weight_, 0);
  unacknowledged_weight_ += weight;
  return &unacknowledged_.emplace_back(
      Batch{++last_sequence_, std::make_shared<std::string>(std::exchange(open_, {})), weight});
}

void RequestQueue::Acknowledge(const v1::SessionReply& report) {
  while (!unacknowledged_.empty() && unacknowledged_.front().sequence <= report.acknowledged()) {
    unacknowledged_weight_ -= unacknowledged_.front().weight;
    unacknowledged_.pop_front();
  }
  daemon_weight_ = report.queued_weight();
}

int64_t RequestQueue::weight() const {
  return std::ssize(open_) + open_requests_weight_ + unacknowledged_weight_ + daemon_weight_;
}

}  // namespace tensord::client
