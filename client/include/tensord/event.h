// The outcome of a call that did not wait.
#pragma once

#include <functional>
#include <memory>
#include <utility>

#include "tensord/call_options.h"
#include "tensord/status.h"

namespace tensord {

namespace client {
class Pending;
}

// Copies share one outcome, and dropping them all stops nothing. Thread-safe.
class Event {
 public:
  // An event that is already done.
  explicit Event(Status outcome = {});
  explicit Event(std::shared_ptr<client::Pending> pending) : pending_(std::move(pending)) {}

  // Never blocks.
  bool done() const;
  Status Wait(const CallOptions& call = {}) const;
  // Calls `callback` once: here if the event is done, else later on any thread that is inside the
  // library. It must not throw, nor make a call that waits for the daemon.
  void OnDone(std::function<void(const Status&)> callback) const;

 private:
  std::shared_ptr<client::Pending> pending_;
};

}  // namespace tensord
