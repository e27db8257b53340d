#include "client/pjrt/event.h"

#include <algorithm>
#include <functional>
#include <future>
#include <map>
#include <utility>

#include "client/link/pending.h"
#include "client/pjrt/host_callbacks.h"
#include "client/pjrt/signal_relay.h"
#include "client/pjrt/table.h"
#include "core/base/status_macros.h"

namespace tensord::pjrt {
namespace {

thread_local std::map<int, Event> latest_effects;

bool IsReady(const PluginEvent& event) {
  return !event.event || (event.event->done() && event.callbacks.expired());
}

// `event` must hold one.
void WhenReady(const PluginEvent& event, std::function<void(const Status&)> callback) {
  event.event->OnDone(
      [callbacks = event.callbacks, callback = std::move(callback)](Status outcome) {
        const std::shared_ptr<HostCallbacks> alive = callbacks.lock();
        if (alive == nullptr) return callback(outcome);
        alive->AtEnd([callback, outcome = std::move(outcome)] { callback(outcome); });
      });
}

absl::Status AwaitEvent(abi::Action<PluginEvent>& args) {
  if (!args.object->event) return {};
  const auto outcome = std::make_shared<std::promise<Status>>();
  WhenReady(*args.object, [outcome](const Status& status) { outcome->set_value(status); });
  return ToAbsl(outcome->get_future().get());
}

void CallWhenReady(abi::EventOnReady& args) {
  if (!args.object->event) return args.callback(nullptr, args.context);
  KeepRelayInstalled();
  WhenReady(*args.object, [call = args.callback, context = args.context](const Status& status) {
    call(ToError(ToAbsl(status)), context);
  });
}

}  // namespace

bool WaitFor(const Event& event, std::chrono::nanoseconds longest) {
  if (event.done()) return true;
  const auto done = std::make_shared<std::promise<void>>();
  const std::future<void> future = done->get_future();
  event.OnDone([done](const Status&) { done->set_value(); });
  return future.wait_for(longest) == std::future_status::ready;
}

absl::Status WaitWithoutCancelling(const Event& event, const CallOptions& call) {
  while (!WaitFor(event, client::NextCheck(call) - client::Clock::now())) {
    TD_RETURN_IF_ERROR(client::Interruption(call));
  }
  return ToAbsl(event.Wait());
}

void NoteEffects(int device, const Event& done) { latest_effects.insert_or_assign(device, done); }

bool AwaitEffects(std::chrono::nanoseconds longest) {
  KeepRelayInstalled();
  return std::ranges::all_of(latest_effects,
                             [&](const auto& entry) { return WaitFor(entry.second, longest); });
}

void AddEvents(Table& table) {
  table.Deletes<abi::EventDestroy>();
  table.Answer<abi::EventIsReady>([](const PluginEvent& event) { return IsReady(event); });
  table.Handle<abi::EventError, AwaitEvent>();
  table.Handle<abi::EventAwait, AwaitEvent>();
  table.Handle<abi::EventOnReady, CallWhenReady>();
}

}  // namespace tensord::pjrt
