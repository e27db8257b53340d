// What becomes of a session whose client is away: its work pauses, it may have to give way to other
// sessions, and its lease runs out.
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/time/time.h>

#include <algorithm>
#include <iterator>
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

bool IsAwaySince(const SessionRecord& record, Clock::time_point time) {
  return record.visits == 0 && record.last_visit + record.patience <= time;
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
  const MutexLock lock(mutex_);
  const Clock::time_point now = Clock::now();
  for (const auto& [name, record] : sessions_) {
    if (IsAwaySince(*record, now - daemon_.options.grace_time)) record->shared_memory.Drop();
    if (record->paused || !IsAwaySince(*record, now - kTimeUntilPause)) continue;
    record->paused = true;
    record->session->SetPaused(true);
    Log(LogLevel::kDebug, absl::StrFormat("session %d is paused", record->number));
  }
  for (EndedSession& ended : std::exchange(letting_go_, {})) {
    const bool is_done = now > ended.time + kLongestRelease && !ended.session->HasWork();
    (is_done ? forgotten : letting_go_).push_back(std::move(ended));
  }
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
    for (const auto& [key, tensor] : *tensors) named.insert(tensor.storage.get().get());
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

std::vector<Tenant::Absentee> Tenant::AwaySince(const std::vector<Tenant*>& tenants,
                                                Clock::time_point time, uint64_t except) {
  std::vector<Absentee> away;
  for (Tenant* tenant : tenants) {
    const Clock::time_point latest =
        tenant == this ? time : std::min(time, Clock::now() - daemon_.options.grace_time);
    const MutexLock lock(tenant->mutex_);
    for (const auto& [name, record] : tenant->sessions_) {
      if (record->number != except && IsAwaySince(*record, latest))
        away.push_back({tenant, record, record->last_visit});
    }
  }
  std::ranges::sort(away, {}, &Absentee::last_visit);
  return away;
}

void Tenant::GiveWay(const std::vector<Absentee>& chosen, const std::string& what,
                     Clock::time_point gone_since) {
  std::map<Tenant*, Records> by_tenant;
  for (const Absentee& absentee : chosen) by_tenant[absentee.tenant].push_back(absentee.record);
  const auto is_back = [&](const SessionRecord& record) {
    return !IsAwaySince(record, gone_since);
  };
  for (const auto& [tenant, records] : by_tenant) {
    if (!tenant->End(records,
                     absl::StrCat("while it was disconnected, another session needed its ", what),
                     is_back))
      return;
  }
}

Retry Tenant::Reclaim(uint64_t asking_session, Clock::time_point since,
                      const std::function<Shortage()>& measure) {
  std::vector<Tenant*> tenants = all_sessions_.tenants();
  const MutexLock one_at_a_time(all_sessions_.reclaiming);
  const Clock::duration reconnect_time = daemon_.options.reconnect_time;
  // The shortage is measured after this, so that nothing is missed that is freed in between.
  std::vector<Amounts> freeing;
  for (Tenant* tenant : tenants) {
    std::ranges::move(tenant->AboutToBeFreed(since + reconnect_time + kLongestRelease),
                      std::back_inserter(freeing));
  }
  Shortage shortage = measure();
  if (shortage.is_empty()) return Retry::kNow;
  if (shortage.makes_room == nullptr) {
    tenants = {this};  // Of all else, every tenant has a share that others cannot take.
  } else {
    for (const auto& device : daemon_.devices.all()) shortage.missing[device.get()] = 0;
  }
  if (std::ranges::any_of(freeing,
                          [&](const auto& held) { return HasAnyOf(held, shortage.missing); })) {
    return Retry::kLater;
  }

  std::vector<Absentee> away = AwaySince(tenants, since, asking_session);
  if (away.empty()) return Retry::kNever;
  // Its size follows from the number of named tensors.
  const auto holdings = UnlessOutOfMemory([&]() -> absl::StatusOr<Holdings> {
    Holdings all;
    for (Tenant* tenant : tenants) {
      if (std::ranges::count(away, tenant, &Absentee::tenant) == 0) continue;
      Holdings own = tenant->TakeStock();
      all.amounts.merge(own.amounts);
      all.sharers.merge(own.sharers);
    }
    return all;
  });
  if (!holdings.ok()) return Retry::kNever;
  const auto choose_from = [&](std::vector<Absentee> candidates) {
    std::vector<uint64_t> numbers;
    for (const Absentee& candidate : candidates) numbers.push_back(candidate.record->number);
    const SessionSet chosen =
        ChooseSessionsToEnd(*holdings, numbers, std::bind_front(&Shortage::IsMetBy, &shortage));
    std::erase_if(candidates,
                  [&](const Absentee& each) { return !chosen.contains(each.record->number); });
    return candidates;
  };
  if (choose_from(std::move(away)).empty()) {
    // A place to spill to may have got room since the shortage was measured.
    return shortage.IsMetBy(Ending(*holdings, SessionSet())) ? Retry::kNow : Retry::kNever;
  }

  // No session gives way to a request whose result may never be read.
  if (asking_session != kNoSession) {
    const auto is_asker = [&](const SessionRecord& record) {
      return record.number == asking_session;
    };
    if (Select(is_asker).empty()) return Retry::kNever;
    const auto is_away = [&](const SessionRecord& record) {
      return is_asker(record) && IsAwaySince(record, Clock::now());
    };
    if (!Select(is_away).empty()) return Retry::kLater;
  }
  const Clock::time_point gone_since = std::min(since, Clock::now() - reconnect_time);
  const std::vector<Absentee> chosen = choose_from(AwaySince(tenants, gone_since, asking_session));
  if (chosen.empty()) return Retry::kLater;
  GiveWay(chosen, shortage.what, gone_since);
  return Retry::kNow;
}

void Tenant::HurryAbsentWork(const backends::Device& device, Clock::time_point since,
                             int64_t missing_bytes) {
  const Clock::time_point too_long_ago = Clock::now() - daemon_.options.grace_time;
  const auto running_bytes = [&](const SessionRecord& record) -> int64_t {
    return record.session->holdings().On(device).running_bytes;
  };
  Records overdue;
  int64_t overdue_bytes = 0;
  for (Tenant* tenant : all_sessions_.tenants()) {
    const auto is_in_the_way = [&](const SessionRecord& record) {
      return record.paused && running_bytes(record) > 0;
    };
    for (const auto& record : tenant->Select(is_in_the_way)) record->session->HurryWork(device);
    if (since > too_long_ago) continue;
    for (const auto& record : tenant->Select([&](const SessionRecord& each) {
           return is_in_the_way(each) && IsAwaySince(each, too_long_ago);
         })) {
      overdue.push_back(record);
      overdue_bytes += running_bytes(*record);
    }
  }
  if (overdue.empty() || overdue_bytes < missing_bytes) return;
  const auto largest = std::ranges::max_element(
      overdue, {}, [&](const auto& record) { return running_bytes(*record); });
  (*largest)->session->StopRunningWork(
      device, absl::AbortedError("while its client was disconnected, the execution did not end in "
                                 "time to give another session its memory"));
}

}  // namespace tensord::server
