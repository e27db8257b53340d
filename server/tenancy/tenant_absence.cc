// What becomes of a session whose client is away: its work pauses, it may have to give way to the
// tenant's other sessions, and its lease runs out.
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/time/time.h>

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "server/runtime/out_of_memory.h"
#include "server/telemetry/log.h"
#include "server/tenancy/tenant.h"

namespace tensord::server {
namespace {

// A connection that breaks is usually back well within this time, and the device then never idles.
constexpr std::chrono::seconds kTimeUntilPause{2};
// How long an ended session may take to let go: its work does so after the device's current turn,
// and a compile once its worker has been stopped.
constexpr std::chrono::seconds kLongestRelease{2};

bool HasTimeLeft(const SessionRecord& record) {
  return record.visits > 0 || Clock::now() < record.last_visit + record.lease;
}

// The default session has no connection to lose, so its callers may well be alive.
bool IsAwaySince(const SessionRecord& record, Clock::time_point time) {
  return record.visits == 0 && !record.name.empty() && record.last_visit <= time;
}

bool HasAnyOf(const Amounts& held, const Amounts& missing) {
  return std::ranges::any_of(
      held, [&](const auto& entry) { return entry.second > 0 && missing.contains(entry.first); });
}

}  // namespace

void Tenant::KeepHouse() {
  for (const auto& record : Select(std::not_fn(HasTimeLeft))) {
    const std::string lease = absl::FormatDuration(absl::FromChrono(record->lease));
    End({record}, absl::StrCat("its lease of ", lease, " ran out"), HasTimeLeft);
  }
  std::vector<EndedSession> forgotten;  // After the lock.
  const std::lock_guard lock(mutex_);
  const Clock::time_point now = Clock::now();
  for (const auto& [name, record] : sessions_) {
    if (record->paused || !IsAwaySince(*record, now - kTimeUntilPause)) continue;
    record->paused = true;
    record->session->SetPaused(true);
    Log(LogLevel::kDebug, absl::StrFormat("session %d is paused", record->number));
  }
  for (EndedSession& ended : std::exchange(letting_go_, {})) {
    const bool is_done = now > ended.time + kLongestRelease && !ended.session->HasWork();
    (is_done ? forgotten : letting_go_).push_back(std::move(ended));
  }
  for (const std::weak_ptr<WorkQueue>& waiting : std::exchange(lanes_to_wake_, {})) {
    if (const std::shared_ptr<WorkQueue> queue = waiting.lock()) queue->Wake();
  }
}

void Tenant::WakeLater(std::weak_ptr<WorkQueue> queue) {
  const std::lock_guard lock(mutex_);
  lanes_to_wake_.push_back(std::move(queue));
}

Amounts Tenant::HeldBy(Session& session, Mailbox* mailbox) {
  Amounts held = session.CountHoldings();
  if (mailbox != nullptr) {
    held[&resources_.queued_bytes] += mailbox->queued_weight();
    held[&resources_.request_bytes] += mailbox->queued_weight();
  }
  return held;
}

Holdings Tenant::TakeStock() {
  std::map<uint64_t, Amounts> own;
  for (const auto& record : Select([](const SessionRecord&) { return true; })) {
    Amounts& held = own[record->number] = HeldBy(*record->session, record->mailbox.get());
    held[&resources_.sessions] = 1;
  }
  std::unordered_set<const void*> named;
  for (const auto& [name, tensors] : resources_.names.List()) {
    for (const auto& [key, tensor] : *tensors) named.insert(tensor.memory.get());
  }
  return resources_.shared.Apportion(std::move(own), named);
}

std::vector<Amounts> Tenant::AboutToBeFreed(Clock::time_point ended_before) {
  std::vector<Amounts> amounts;
  const Clock::time_point ended_after = Clock::now() - kLongestRelease;
  for (const EndedSession& ended : LettingGo()) {
    if (ended.time < ended_after || ended.time > ended_before) continue;
    Amounts held = HeldBy(*ended.session, ended.mailbox.lock().get());
    // Its work keeps programs loaded, which are no part of its own count.
    if (ended.session->HasWork()) {
      held[&resources_.loaded_programs] = held[&resources_.loaded_bytes] = 1;
    }
    amounts.push_back(std::move(held));
  }
  return amounts;
}

Retry Tenant::Reclaim(uint64_t asking_session, Clock::time_point since,
                      const std::function<Shortage()>& measure) {
  const std::lock_guard one_at_a_time(reclaiming_);
  const Clock::duration reconnect_time = daemon_.options.reconnect_time;
  // The shortage is measured after this, so that nothing is missed that is freed in between.
  const std::vector<Amounts> freeing = AboutToBeFreed(since + reconnect_time + kLongestRelease);
  const Shortage shortage = measure();
  if (shortage.missing.empty()) return Retry::kNow;
  if (std::ranges::any_of(freeing,
                          [&](const auto& held) { return HasAnyOf(held, shortage.missing); })) {
    return Retry::kLater;
  }

  const auto is_other = [&](const SessionRecord& record) {
    return record.number != asking_session;
  };
  const auto away_since = [&](Clock::time_point time) {
    return Select(
        [&](const auto& record) { return is_other(record) && IsAwaySince(record, time); });
  };
  Records away = away_since(since);
  if (away.empty()) return Retry::kNever;
  // Its size follows from the number of named tensors.
  const auto holdings =
      UnlessOutOfMemory([&]() -> absl::StatusOr<Holdings> { return TakeStock(); });
  if (!holdings.ok()) return Retry::kNever;
  const auto choose_from = [&](Records candidates) {
    std::vector<uint64_t> numbers;
    for (const auto& record : candidates) numbers.push_back(record->number);
    const SessionSet chosen = ChooseSessionsToEnd(*holdings, numbers, shortage.missing);
    std::erase_if(candidates, [&](const auto& record) { return !chosen.contains(record->number); });
    return candidates;
  };
  if (choose_from(std::move(away)).empty()) return Retry::kNever;

  // No session gives way to a request whose result may never be read.
  if (asking_session != kNoSession) {
    if (Select(std::not_fn(is_other)).empty()) return Retry::kNever;
    const auto asker_is_away = [&](const SessionRecord& record) {
      return !is_other(record) && IsAwaySince(record, Clock::now());
    };
    if (!Select(asker_is_away).empty()) return Retry::kLater;
  }
  const Clock::time_point gone_since = std::min(since, Clock::now() - reconnect_time);
  const Records chosen = choose_from(away_since(gone_since));
  if (chosen.empty()) return Retry::kLater;
  End(chosen, absl::StrCat("while it was disconnected, another session needed its ", shortage.what),
      [&](const SessionRecord& record) { return !IsAwaySince(record, gone_since); });
  return Retry::kNow;
}

}  // namespace tensord::server
