#include "server/runtime/holdings.h"

#include <unordered_set>
#include <utility>

#include "core/base/status_macros.h"

namespace tensord::server {

bool Ending::EndsAll(const SessionSet& sessions) const {
  return std::ranges::all_of(sessions, [&](uint64_t session) { return ended_.contains(session); });
}

int64_t Ending::AmountOf(Resource resource) const {
  int64_t sum = 0;
  for (const auto& [holders, amounts] : holdings_.amounts) {
    const auto found = amounts.find(resource);
    if (found != amounts.end() && EndsAll(holders)) sum += found->second;
  }
  return sum;
}

bool Ending::Frees(const void* object, uint64_t maker) const {
  const auto shared = holdings_.sharers.find(object);
  if (shared == holdings_.sharers.end()) return ended_.contains(maker);
  return !shared->second.empty() && EndsAll(shared->second);
}

SessionHoldings::SessionHoldings(uint64_t session,
                                 std::map<const backends::Device*, DeviceUsage>& devices)
    : session_(session) {
  for (auto& [device, usage] : devices) devices_[device].usage = &usage;
}

absl::StatusOr<Quota::Ticket> SessionHoldings::Take(Quota& quota, int64_t amount) {
  TD_ASSIGN_OR_RETURN(Quota::Ticket ticket, quota.Take(amount));
  CountTicket(quota, amount);
  return Quota::Ticket(&quota, [self = shared_from_this(), ticket = std::move(ticket),
                                amount](const Quota* returned) mutable {
    ticket.reset();
    self->CountTicket(*returned, -amount);
  });
}

void SessionHoldings::CountTicket(const Quota& quota, int64_t amount) {
  const MutexLock lock(mutex_);
  tickets_[&quota] += amount;
}

Amounts SessionHoldings::Count() const {
  const MutexLock lock(mutex_);
  Amounts amounts = tickets_;
  for (const auto& [device, held] : devices_) {
    amounts[device] = held.bytes;
    amounts[&held.usage->memory] = held.charged_bytes;
  }
  return amounts;
}

Amounts SessionHoldings::AmountsOfBlock(const backends::Device& device, int64_t bytes) const {
  const MemorySize size = MemorySize::OfBlock(bytes);
  return {{&device, size.bytes}, {&AccountOn(device), size.charged_bytes}};
}

void SharedHoldings::Add(const std::shared_ptr<const void>& object, const Amounts& amounts,
                         const std::shared_ptr<const SessionHoldings>& holder,
                         uint64_t counted_by) {
  const MutexLock lock(mutex_);
  if (entries_.size() >= sweep_at_) {
    std::erase_if(entries_, [](const auto& entry) { return entry.second.object.expired(); });
    sweep_at_ = 2 * entries_.size() + 16;
  }
  Entry& entry = entries_[object.get()];
  if (entry.object.expired()) entry = {object, amounts, counted_by};
  std::erase_if(entry.holders, [&](const auto& known) {
    const auto alive = known.lock();
    return alive == nullptr || alive == holder;
  });
  entry.holders.push_back(holder);
}

Holdings SharedHoldings::Apportion(std::map<uint64_t, Amounts> sessions,
                                   const std::unordered_set<const void*>& named) const {
  Holdings holdings;
  const MutexLock lock(mutex_);
  for (const auto& [address, entry] : entries_) {
    if (entry.object.expired()) continue;
    SessionSet holders;
    for (const auto& known : entry.holders) {
      const auto holder = known.lock();
      if (holder != nullptr && sessions.contains(holder->session())) {
        holders.insert(holder->session());
      }
    }
    const auto counter = sessions.find(entry.counted_by);
    const bool can_be_freed = !holders.empty() && !named.contains(address);
    holdings.sharers[address] = can_be_freed ? holders : SessionSet();
    for (const auto& [resource, amount] : entry.amounts) {
      if (counter != sessions.end()) counter->second[resource] -= amount;
      if (can_be_freed) holdings.amounts[holders][resource] += amount;
    }
  }
  for (const auto& [session, amounts] : sessions) {
    for (const auto& [resource, amount] : amounts) holdings.amounts[{session}][resource] += amount;
  }
  return holdings;
}

SessionSet ChooseSessionsToEnd(const Holdings& holdings, const std::vector<uint64_t>& candidates,
                               absl::FunctionRef<bool(const Ending&)> suffices) {
  SessionSet ended(candidates.begin(), candidates.end());
  if (!suffices(Ending(holdings, ended))) return {};
  for (auto spared = candidates.rbegin(); spared != candidates.rend(); ++spared) {
    ended.erase(*spared);
    if (!suffices(Ending(holdings, ended))) ended.insert(*spared);
  }
  return ended;
}

}  // namespace tensord::server
