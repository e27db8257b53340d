#include "server/runtime/reclaimer.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <thread>

namespace tensord::server {

bool Shortage::IsMetBy(const Ending& ending) const {
  return std::ranges::all_of(
             missing,
             [&](const auto& each) { return ending.AmountOf(each.first) >= each.second; }) &&
         (makes_room == nullptr || makes_room(ending));
}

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
  while (!measure().is_empty()) {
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

}  // namespace tensord::server
