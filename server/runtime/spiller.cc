#include "server/runtime/spiller.h"

#include <absl/strings/str_format.h>

#include <algorithm>
#include <future>
#include <variant>

#include "core/base/status_macros.h"
#include "server/runtime/out_of_memory.h"

namespace tensord::server {
namespace {

constexpr std::chrono::milliseconds kSpillPollInterval{5};
// Room that is not taken up, as by a session that has been paused since, goes to others.
constexpr std::chrono::seconds kLongestGrant{1};
// For so long, a request that waits for running work keeps later ones from taking its room. The
// work may be endless.
constexpr std::chrono::seconds kLongestPrecedence{30};
// A session keeps its tensors for so many times as long as making room for them took. Sessions that
// take turns at a device then spend a fifth of the time moving.
constexpr int kProtectionFactor = 4;
// Spilling a little more than is missing saves looking through all tensors for each small one.
constexpr int64_t kSlackDivisor = 64;
constexpr int64_t kMostSlackBytes = int64_t{64} << 20;

absl::Status SpillerStopped() { return absl::UnavailableError("the daemon is shutting down"); }

}  // namespace

struct RoomRequest::State {
  State(Reclaimer session, Need wanted, SpillPlaces usable)
      : asker(std::move(session)), need(std::move(wanted)), places(std::move(usable)) {}

  void Answer(const absl::Status& outcome) {
    need.inputs.clear();
    answered_at = Clock::now();
    outcome.ok() ? answer.Set(std::monostate()) : answer.Set(outcome);
  }

  void GiveUpRoom() ABSL_LOCKS_EXCLUDED(mutex) {
    std::vector<Hold> dropped;  // After the lock.
    const MutexLock lock(mutex);
    dropped.swap(holds);
  }

  // Only the Spiller's thread uses these.
  const Reclaimer asker;
  Need need;
  SpillPlaces places;  // Without those that have failed it.
  MemorySize blocks;
  int64_t all_bytes = 0;  // With the inputs.
  // What the system has refused although the device's count showed room, as when another process
  // uses the same GPU.
  int64_t unusable_bytes = 0;
  const Clock::time_point since = Clock::now();
  Clock::duration moving_time{};
  Clock::time_point answered_at;

  Promise<std::monostate> answer;
  std::atomic<bool> is_withdrawn = false;
  Mutex mutex;
  std::vector<Hold> holds ABSL_GUARDED_BY(mutex);
};

RoomRequest::~RoomRequest() {
  if (state_ == nullptr) return;
  state_->is_withdrawn = true;
  state_->GiveUpRoom();
}

Awaitable& RoomRequest::answer() const { return state_->answer; }

absl::Status RoomRequest::outcome() const { return state_->answer.Peek()->status(); }

Spiller::Spiller(backends::Device& device, SpillPlaces places, Clock::duration longest_deadlock,
                 JobThreads& threads)
    : device_(device),
      places_(std::move(places)),
      longest_deadlock_(longest_deadlock),
      threads_(threads) {}

bool Spiller::IsExemptFromWaiting(SessionHoldings& session) const {
  const SessionHoldings::OnDevice& own = session.On(device_);
  return own.running_bytes > 0 || Clock::now() < own.protected_until.load();
}

RoomRequest Spiller::Request(Reclaimer asker, Need need) {
  std::ranges::sort(need.inputs);
  need.inputs.erase(std::ranges::unique(need.inputs).begin(), need.inputs.end());
  const auto request = std::make_shared<State>(std::move(asker), std::move(need), places_);
  for (const int64_t bytes : request->need.new_blocks)
    request->blocks += MemorySize::OfBlock(bytes);
  request->all_bytes = request->blocks.bytes;
  for (const auto& input : request->need.inputs) request->all_bytes += input->size();
  {
    const MutexLock lock(mutex_);
    if (!is_stopping_) {
      if (!is_serving_) threads_.Submit(device_.info().name, [this] { Serve(); });
      is_serving_ = true;
      new_requests_.push_back(request);
      changed_.NotifyAll();
      return RoomRequest(request);
    }
  }
  request->Answer(SpillerStopped());
  return RoomRequest(request);
}

absl::Status Spiller::AwaitRoom(const Reclaimer& asker, Need need,
                                const std::function<bool()>& abandoned) {
  need.blocks_a_thread = true;
  const RoomRequest request = Request(asker, std::move(need));
  const auto answered = std::make_shared<std::promise<void>>();
  const std::future<void> future = answered->get_future();
  request.answer().WhenReady([answered] { answered->set_value(); });
  while (future.wait_for(kCancelPollInterval) == std::future_status::timeout) {
    if (abandoned()) return absl::CancelledError("the work was cancelled");
  }
  return request.outcome();
}

absl::StatusOr<Hold> Spiller::AwaitHold(const Reclaimer& asker, Storage& storage,
                                        const std::function<bool()>& abandoned) {
  while (true) {
    const Clock::time_point now = Clock::now();
    storage.NoteUse(now);
    asker.holdings()->On(device_).last_use = now;
    if (std::optional<Hold> hold = storage.TryToHold()) return *std::move(hold);
    TD_RETURN_IF_ERROR(AwaitRoom(asker, {.inputs = {storage.shared_from_this()}}, abandoned));
  }
}

void Spiller::Stop() {
  const MutexLock lock(mutex_);
  is_stopping_ = true;
  changed_.NotifyAll();
  while (is_serving_) changed_.Wait(mutex_);
}

void Spiller::Serve() {
  Requests requests;
  const MutexLock lock(mutex_);
  while (!requests.empty() || !new_requests_.empty()) {
    for (auto& request : std::exchange(new_requests_, {})) requests.push_back(std::move(request));
    const bool is_stopping = is_stopping_;
    const Clock::time_point start = Clock::now();
    bool has_progressed = false;
    {
      const MutexUnlock unlock(mutex_);
      for (size_t i = 0; is_stopping && i < requests.size(); ++i)
        requests[i]->Answer(SpillerStopped());
      has_progressed = ServeOnce(requests);
      std::erase_if(requests, [&](const auto& request) {
        const bool is_over =
            request->is_withdrawn || is_stopping ||
            (request->answer.is_set() && start > request->answered_at + kLongestGrant);
        if (is_over) request->GiveUpRoom();
        return is_over;
      });
    }
    if (has_progressed || requests.empty() || !new_requests_.empty()) continue;
    // Looking through millions of tensors must not take a whole core.
    changed_.WaitFor(mutex_, std::max<Clock::duration>(kSpillPollInterval, Clock::now() - start));
  }
  room_beside_waiters_ = kAnySize;
  is_serving_ = false;
  changed_.NotifyAll();
}

bool Spiller::ServeOnce(const Requests& requests) {
  bool has_progressed = false;
  int64_t room = kAnySize;
  for (const std::shared_ptr<State>& request : requests) {
    SessionHoldings& session = *request->asker.holdings();
    if (request->is_withdrawn || request->answer.is_set()) continue;
    if (session.is_absent() && !request->need.blocks_a_thread) continue;
    if (request->all_bytes > room && !IsExemptFromWaiting(session)) continue;
    const absl::StatusOr<Step> step =
        UnlessOutOfMemory([&]() -> absl::StatusOr<Step> { return Attempt(*request); });
    if (!step.ok()) request->Answer(step.status());
    if (!step.ok() || *step == Step::kAnswered) continue;
    has_progressed |= *step == Step::kTryAgain;
    if (*step != Step::kWaitForSessions && Clock::now() < request->since + kLongestPrecedence) {
      room = std::min(room, device_.info().memory_limit_bytes - request->all_bytes);
    }
  }
  room_beside_waiters_ = room;
  return has_progressed;
}

int64_t Spiller::MissingBytes(const State& request) const {
  int64_t wanted = request.blocks.bytes + request.unusable_bytes;
  for (const auto& input : request.need.inputs) {
    if (input->tier() != Tier::kDevice) wanted += input->size();
  }
  return wanted + device_.memory_used_bytes() - device_.info().memory_limit_bytes;
}

int64_t Spiller::MissingQuota(const State& request) const {
  if (request.need.new_blocks.empty()) return 0;
  return request.blocks.charged_bytes - request.asker.AccountOn(device_).FreeQuota();
}

Shortage Spiller::ShortageFor(const State& request) const {
  Shortage shortage = {.what = "memory"};
  if (const int64_t quota = MissingQuota(request); quota > 0) {
    shortage.missing[&request.asker.AccountOn(device_)] = quota;
  }
  const int64_t missing = MissingBytes(request);
  if (missing <= 0) return shortage;
  SpillPlan plan(*storages_, *request.asker.holdings(), device_, request.need.inputs,
                 request.places);
  if (missing <= plan.free_later()) return shortage;
  shortage.makes_room = [this, missing, plan = std::move(plan),
                         all = places_.list_all_storages()](const Ending& ending) {
    return plan.FreeAfter(ending, all) + ending.AmountOf(ConstantsOn(device_)) >= missing;
  };
  return shortage;
}

Spiller::Step Spiller::Attempt(State& request) {
  SessionHoldings& session = *request.asker.holdings();
  const int64_t limit = device_.info().memory_limit_bytes;
  if (request.all_bytes > limit) return Refuse(request);
  if (MissingQuota(request) <= 0) {
    const int64_t missing = MissingBytes(request);
    if (missing <= 0) return Grant(request);
    const Clock::time_point start = Clock::now();
    SpillPlan plan(*storages_, session, device_, request.need.inputs, request.places);
    if (missing <= plan.free_now()) {
      request.places = plan.Spill(missing + std::min(limit / kSlackDivisor, kMostSlackBytes),
                                  request.is_withdrawn);
      request.moving_time += Clock::now() - start;
      return Step::kTryAgain;
    }
    if (missing <= plan.free_later()) {
      // Two sessions' callbacks can each wait for what the other's execution holds.
      if (session.On(device_).running_bytes > 0 && start > request.since + longest_deadlock_)
        return Refuse(request);
      request.asker.source().HurryAbsentWork(device_, request.since, missing - plan.free_now());
      return Step::kWaitForWork;
    }
  }
  const Retry retry = request.asker.source().Reclaim(session.session(), request.since, [&] {
    return request.is_withdrawn ? Shortage() : ShortageFor(request);
  });
  // Memory or a place to spill to may have come free meanwhile.
  if (retry == Retry::kNever && ShortageFor(request).is_empty()) return Step::kTryAgain;
  // No session gives way to an absent one, which must not keep its tenant's thread for hours.
  if (retry == Retry::kNever ||
      (retry == Retry::kLater && session.is_absent() && request.need.blocks_a_thread)) {
    return Refuse(request);
  }
  return retry == Retry::kNow ? Step::kTryAgain : Step::kWaitForSessions;
}

Spiller::Step Spiller::Grant(State& request) {
  const Clock::time_point start = Clock::now();
  std::vector<Hold> holds;
  bool has_moved = false;
  for (const std::shared_ptr<Storage>& input : request.need.inputs) {
    if (request.is_withdrawn) return Step::kTryAgain;
    has_moved |= input->tier() != Tier::kDevice;
    absl::StatusOr<Hold> hold = input->MoveToDevice();
    if (!hold.ok()) return Recover(request, hold.status(), input->size());
    input->NoteUse(start);
    holds.push_back(*std::move(hold));
  }
  for (const int64_t bytes : request.need.new_blocks) {
    absl::StatusOr<Hold> hold =
        Storage::Allocate(request.asker.holdings(), device_, bytes, Storage::Use::kScratch);
    if (!hold.ok() &&
        MemorySize::OfBlock(bytes).charged_bytes > request.asker.AccountOn(device_).FreeQuota()) {
      return Step::kTryAgain;  // Another of the tenant's sessions was quicker.
    }
    if (!hold.ok()) return Recover(request, hold.status(), bytes);
    holds.push_back(*std::move(hold));
  }
  const Clock::time_point now = Clock::now();
  if (has_moved) request.moving_time += now - start;
  SessionHoldings::OnDevice& own = request.asker.holdings()->On(device_);
  own.last_use = now;
  own.protected_until =
      std::max(own.protected_until.load(), now + kProtectionFactor * request.moving_time);
  {
    const MutexLock lock(request.mutex);
    request.holds.swap(holds);
  }
  request.Answer(absl::OkStatus());
  return Step::kAnswered;
}

Spiller::Step Spiller::Recover(State& request, const absl::Status& failure, int64_t bytes) {
  if (!absl::IsResourceExhausted(failure)) {
    request.Answer(failure);
    return Step::kAnswered;
  }
  request.need.failure = failure;
  // Unless another request has taken the room meanwhile, the system has less than the device
  // counts.
  const int64_t free_bytes = device_.info().memory_limit_bytes - device_.memory_used_bytes();
  if (bytes <= free_bytes) {
    request.unusable_bytes =
        std::max(request.unusable_bytes + std::max<int64_t>(bytes, 1), free_bytes);
  }
  return Step::kTryAgain;
}

Spiller::Step Spiller::Refuse(State& request) const {
  const backends::MemoryAccount& account = request.asker.AccountOn(device_);
  const backends::DeviceInfo& info = device_.info();
  std::string text(request.need.failure.message());
  if (MissingQuota(request) > 0) {
    text = absl::StrFormat(
        "%s would pass its quota of memory on %s: %d bytes were asked for, with %d of %d in use",
        account.holder, info.name, request.blocks.charged_bytes,
        account.used_bytes + account.spilled_bytes, account.quota_bytes.load());
  } else {
    if (text.empty()) {
      text = absl::StrFormat(
          "%s is out of memory: %d bytes are needed at once, with %d of %d in use", info.name,
          request.all_bytes, device_.memory_used_bytes(), info.memory_limit_bytes);
    }
    text += request.all_bytes > info.memory_limit_bytes ? "; this cannot fit by itself"
            : places_.disk == nullptr ? "; with no --state-dir, nothing more can be spilled"
                                      : "; nothing more can be spilled";
  }
  request.Answer(absl::ResourceExhaustedError(text));
  return Step::kAnswered;
}

}  // namespace tensord::server
