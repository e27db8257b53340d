#include "server/runtime/reclaimer.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

namespace tensord::server {
namespace {

Amounts MissingMemory(const backends::Device& device, const backends::MemoryAccount& account,
                      MemorySize needed) {
  const int64_t limit = device.info().memory_limit_bytes;
  Amounts missing = {{&device, needed.bytes - (limit - device.memory_used_bytes())}};
  if (const int64_t quota = account.quota_bytes; quota < limit) {
    missing[&account] = needed.charged_bytes - (quota - account.used_bytes);
  }
  std::erase_if(missing, [](const auto& entry) { return entry.second <= 0; });
  return missing;
}

}  // namespace

Shortage ShortageOf(std::initializer_list<Reclaimer::Demand> demands) {
  Shortage shortage;
  for (const auto& [quota, amount] : demands) {
    const int64_t missing = quota == nullptr ? 0 : quota->Shortfall(amount);
    if (missing <= 0) continue;
    shortage.missing[quota] = missing;
    shortage.what = absl::StrCat("share of ", quota->name());
  }
  return shortage;
}

void MakeRoom(ReclaimSource& source, uint64_t asking_session,
              const std::function<Shortage()>& measure) {
  const Clock::time_point since = Clock::now();
  while (!measure().missing.empty()) {
    const Retry retry = source.Reclaim(asking_session, since, measure);
    if (retry == Retry::kNever) return;
    if (retry == Retry::kLater) std::this_thread::sleep_for(kCancelPollInterval);
  }
}

void Reclaimer::MakeRoom(std::initializer_list<Demand> demands, const std::stop_token& stop) const {
  // Every request that adds work comes through here, so the usual case must cost next to nothing.
  const auto fits = [](const Demand& demand) {
    return demand.quota == nullptr || demand.quota->Shortfall(demand.amount) <= 0;
  };
  if (std::ranges::all_of(demands, fits)) return;
  server::MakeRoom(*source_, holdings_->session(),
                   [&] { return stop.stop_requested() ? Shortage() : ShortageOf(demands); });
}

std::optional<Progress> Reclaimer::RetryInLane(WorkQueue& queue, const absl::Status& failure,
                                               const backends::Device& device, MemorySize needed,
                                               MemoryAttempts& attempts) const {
  switch (ReclaimMemory(failure, device, needed, attempts)) {
    case Retry::kNever:
      break;
    case Retry::kNow:
      return Progress::kYield;
    case Retry::kLater:
      source_->WakeLater(queue.weak_from_this());
      return Progress::kBlocked;
  }
  return std::nullopt;
}

Retry Reclaimer::ReclaimMemory(const absl::Status& failure, const backends::Device& device,
                               MemorySize needed, MemoryAttempts& attempts) const {
  if (!absl::IsResourceExhausted(failure)) return Retry::kNever;
  if (!attempts.first_failure) attempts.first_failure = Clock::now();
  const auto missing = [&] { return MissingMemory(device, AccountOn(device), needed); };
  // If the counts show room, memory may have been freed since the attempt. If that happens twice
  // in a row, it is the system that refuses, as when another process uses the same GPU.
  const bool has_room = missing().empty();
  const bool had_room = std::exchange(attempts.failed_with_room, has_room);
  if (has_room && !had_room) return Retry::kNow;
  if (has_room && needed.bytes == 0) return Retry::kNever;
  return source_->Reclaim(holdings_->session(), *attempts.first_failure, [&] {
    return Shortage{has_room ? Amounts{{&device, needed.bytes}} : missing(), "memory"};
  });
}

}  // namespace tensord::server
