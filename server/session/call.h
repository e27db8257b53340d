// A request that the daemon has read and not yet answered.
#pragma once

#include <absl/cleanup/cleanup.h>
#include <absl/status/status.h>

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <thread>
#include <utility>
#include <vector>

#include "server/runtime/buffer.h"
#include "server/telemetry/metrics.h"
#include "tensord/v1/tensord.pb.h"

namespace tensord::server {

class Exchange;
class ReplySink;

// A reply that is still to be written. Work ends on threads that must not wait, so `finish` runs
// later, on the thread that sends the reply and with no lock held. It never runs if nobody is left
// to hear the reply.
struct Answer {
  using Finish = std::function<absl::Status(v1::Reply&)>;

  uint64_t id = 0;
  Finish finish;
  bool waits_for_device = false;
  std::shared_ptr<ReplySink> sink;
  Stopwatch stopwatch;
  // If set, `finish` waits for nothing else.
  std::shared_ptr<backends::Event> event;
};

// Where the replies to some requests go. It lives until their work has ended and they are sent.
class ReplySink {
 public:
  virtual ~ReplySink() = default;
  // Called on any thread, maybe with locks held.
  virtual void Deliver(Answer answer) = 0;
};

// Its request counts as queued for as long as it lives, answered or not. So whatever a request
// leaves waiting in the daemon must hold its call.
class Call {
 public:
  Call(uint64_t id, std::shared_ptr<ReplySink> sink, Stopwatch stopwatch)
      : id_(id), sink_(std::move(sink)), stopwatch_(stopwatch) {}

  uint64_t id() const { return id_; }
  bool wants_reply() const { return id_ != 0; }
  bool answered() const { return state_ != State::kOpen; }

  // Thread-safe. Only the first answer counts.
  void Reply(Answer::Finish finish, bool waits_for_device = false,
             std::shared_ptr<backends::Event> event = nullptr) {
    State open = State::kOpen;
    if (!state_.compare_exchange_strong(open, State::kAnswering)) return;
    const absl::Cleanup done = [this] { state_ = State::kAnswered; };
    if (!wants_reply()) return;
    sink_->Deliver({id_, std::move(finish), waits_for_device, sink_, stopwatch_, std::move(event)});
  }
  void Fail(const absl::Status& error) {
    Reply([error](v1::Reply&) { return error; });
  }
  // For a daemon that is stopping: leaves the answer to the next one. False if the sink has it.
  bool Postpone() {
    State open = State::kOpen;
    if (state_.compare_exchange_strong(open, State::kAnswered)) return true;
    while (state_ == State::kAnswering) std::this_thread::yield();
    return false;
  }

  // What a daemon that saves its sessions needs in order to carry the request out later. An
  // execution has all that in its queue instead.
  struct Replay {
    struct Input {
      uint64_t handle = 0;  // As in the request.
      std::weak_ptr<Buffer> buffer;
      // Gets the value at the request's place in the order, if the request lasts beyond that.
      BufferPtr seen;
    };

    std::shared_ptr<const v1::Request> request;
    std::vector<Input> inputs;
  };

  // These are guarded by the session's lock.
  uint64_t arrival = 0;  // Counts the session's requests.
  Replay replay;
  uint32_t queue = 0;
  // Stops the call's work.
  std::function<void(const absl::Status&)> stop;
  // Of a wait for all work: stops the steps that it waits for.
  std::function<void(const absl::Status&)> stop_awaited;
  // The tensor that the call fills from outside its device's queue, if any.
  std::weak_ptr<Buffer> filling;
  // Of an execution whose program has channels.
  std::shared_ptr<Exchange> exchange;

 private:
  enum class State : uint8_t { kOpen, kAnswering, kAnswered };

  const uint64_t id_;
  const std::shared_ptr<ReplySink> sink_;
  const Stopwatch stopwatch_;
  std::atomic<State> state_ = State::kOpen;
};

using CallPtr = std::shared_ptr<Call>;

}  // namespace tensord::server
