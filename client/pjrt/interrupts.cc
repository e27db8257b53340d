#include "client/pjrt/interrupts.h"

#include <algorithm>
#include <chrono>
#include <functional>
#include <iterator>
#include <thread>
#include <utility>

#include "client/link/process.h"
#include "client/pjrt/event.h"
#include "client/pjrt/interpreter_lock.h"
#include "client/pjrt/signal_relay.h"

namespace tensord::pjrt {
namespace {

using SteadyClock = std::chrono::steady_clock;

// For the main thread to leave a call, which looks at its token every 50 ms, or to get to where a
// signal that is held back can be passed on.
constexpr std::chrono::milliseconds kTimeToReturn{500};
// On its way there it may queue this many executions without waiting for room.
constexpr int kMostLetThrough = 16;
// Work that ends this soon after an interrupt is not worth telling the user about.
constexpr std::chrono::milliseconds kNotWorthTelling{250};
// In case the host never resolves an interrupt.
constexpr std::chrono::seconds kLongestHold{3};

void PollWhile(const std::function<bool()>& condition, SteadyClock::duration longest) {
  const SteadyClock::time_point limit = SteadyClock::now() + longest;
  while (condition() && SteadyClock::now() < limit) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

// The host may be handling the interrupt already. What it does about it must neither fail nor count
// as the interrupted work.
bool MustHoldNewCalls() { return HasUnresolvedSignal() && !IsSignalHeldBack(); }

}  // namespace

Interrupts& Interrupts::Get() {
  static auto* const interrupts = new Interrupts();
  return *interrupts;
}

void Interrupts::LetHostHearSignal() {
  std::unique_lock lock(mutex_);
  stop_waiting_for_room_.Cancel();
  executions_let_through_ = 0;
  lock.unlock();
  PollWhile(IsSignalHeldBack, kTimeToReturn);
  PassHeldSignalOn();
  lock.lock();
  std::exchange(stop_waiting_for_room_, {}).Cancel();
}

void Interrupts::StopWaiting() {
  {
    const std::lock_guard lock(mutex_);
    std::exchange(give_up_, {}).Cancel();
  }
  PollWhile([&] { return main_thread_in_call_.load(); }, kTimeToReturn);
}

Interrupts::Outcome Interrupts::Resolve(bool counts, std::span<const Client> sessions) {
  // These come first, since an execution that they let through is part of the work.
  LetHostHearSignal();
  if (counts) StopWaiting();
  const bool cancelled = counts && CancelInterruptedWork();
  std::vector<client::QueuedWork> work;
  if (counts && !cancelled) {
    for (const Client& session : sessions) {
      std::ranges::move(client::QueuedWork::Of(session), std::back_inserter(work));
    }
    const std::lock_guard lock(mutex_);
    interrupted_work_ = work;
  }
  MarkSignalResolved();
  if (cancelled) return Outcome::kWorkCancelled;
  const auto ends_soon = [](const auto& part) { return WaitFor(part.ended, kNotWorthTelling); };
  return std::ranges::all_of(work, ends_soon) ? Outcome::kNone : Outcome::kWorkGoesOn;
}

bool Interrupts::CancelInterruptedWork() {
  const std::lock_guard lock(mutex_);
  bool cancelled = false;
  for (const client::QueuedWork& work : std::exchange(interrupted_work_, {})) {
    if (work.ended.done()) continue;
    work.Cancel();
    cancelled = true;
  }
  return cancelled;
}

InterruptibleCall::InterruptibleCall(Kind kind) {
  if (client::InForkedChild()) return;
  KeepRelayInstalled();
  if (!OnMainThread()) return;
  if (MustHoldNewCalls()) {
    const UnlockedInterpreter unlocked;
    PollWhile(MustHoldNewCalls, kLongestHold);
  }
  Interrupts& interrupts = Interrupts::Get();
  const std::lock_guard lock(interrupts.mutex_);
  interrupts.main_thread_in_call_ = true;
  options_.cancel = kind == Kind::kFails ? interrupts.give_up_ : interrupts.stop_waiting_for_room_;
  if (interrupted() && ++interrupts.executions_let_through_ == kMostLetThrough) {
    interrupts.stop_waiting_for_room_ = {};
  }
}

InterruptibleCall::~InterruptibleCall() {
  if (options_.cancel) Interrupts::Get().main_thread_in_call_ = false;
}

}  // namespace tensord::pjrt
