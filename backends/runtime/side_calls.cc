#include "backends/runtime/side_calls.h"

#include <algorithm>
#include <atomic>
#include <new>
#include <system_error>
#include <utility>

namespace tensord::backends {
namespace {

// For each owner.
constexpr int kMostLongSideCalls = 2;
constexpr int kMostShortSideCalls = 8;

std::atomic<int> running_side_calls = 0;

// An exception would end the process if it left a thread.
absl::Status RunSideCall(const std::function<absl::Status()>& call) {
  try {
    return call();
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError("the daemon ran out of host memory in a library's call");
  }
}

}  // namespace

std::optional<absl::Status> SideCall::WaitUntil(std::chrono::steady_clock::time_point deadline) {
  std::unique_lock lock(mutex_);
  ended_.wait_until(lock, deadline, [&] { return status_.has_value(); });
  return status_;
}

void SideCall::Wait() {
  std::unique_lock lock(mutex_);
  ended_.wait(lock, [&] { return status_.has_value(); });
}

void SideCall::Hold(std::shared_ptr<void> holder) {
  const std::lock_guard lock(mutex_);
  if (!status_) holder_ = std::move(holder);
}

void SideCall::End(const absl::Status& status) {
  std::shared_ptr<void> holder;  // Its destructor may wait for this call, so it follows the lock's.
  const std::lock_guard lock(mutex_);
  status_ = status;
  holder = std::move(holder_);
  ended_.notify_all();
}

absl::StatusOr<std::shared_ptr<SideCall>> SideCalls::Start(const void* owner, bool is_long,
                                                           std::function<absl::Status()> call) {
  entries_.remove_if([](const Entry& entry) { return entry.call->WaitUntil({}).has_value(); });
  const int64_t alike = std::ranges::count_if(entries_, [&](const Entry& entry) {
    return entry.owner == owner && entry.is_long == is_long;
  });
  if (alike >= (is_long ? kMostLongSideCalls : kMostShortSideCalls)) return nullptr;
  auto started = std::make_shared<SideCall>();
  Entry& entry = entries_.emplace_back(owner, is_long, started);
  try {
    entry.thread = std::jthread([started, call = std::move(call)] {
      ++running_side_calls;
      const absl::Status status = RunSideCall(call);
      --running_side_calls;
      started->End(status);
    });
  } catch (const std::system_error&) {
    entries_.pop_back();
    return absl::ResourceExhaustedError("the system has no thread left for a library's call");
  }
  return started;
}

bool SideCalls::IsAnyRunning() { return running_side_calls > 0; }

}  // namespace tensord::backends
