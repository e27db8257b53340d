#include "client/link/session_link.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/time/time.h>

#include <algorithm>
#include <utility>

#include "client/link/process.h"
#include "core/base/status_macros.h"
#include "proto/wire/convert.h"
#include "proto/wire/framing.h"

namespace tensord::client {
namespace {

constexpr std::chrono::milliseconds kTick{1};
constexpr std::chrono::seconds kIdleRead{1};
constexpr std::chrono::seconds kGoodbyeTime{1};
// How long calls keep waiting while the daemon's machine refuses connections.
constexpr std::chrono::seconds kRefusalPatience{3};
// Of a daemon that saves its sessions. It may have said so while the link was broken.
constexpr std::chrono::seconds kUnannouncedRestartPatience{20};
// A proxy that hangs up may only have lost its way to the daemon for a while.
constexpr std::chrono::seconds kHangUpPatience{60};
// A batch goes out before the tick once it has the first size, if the stream has nothing else to
// write, and at the second in any case.
constexpr int64_t kWorthAMessageBytes = 2 << 10;
constexpr int64_t kLargestBatchBytes = 256 << 10;
// Beyond this, a request that wants a reply is urgent only once somebody waits.
constexpr size_t kManyOpenRequests = 16;

}  // namespace

SessionLink::SessionLink(Endpoint endpoint, Greeted greeted)
    : endpoint_(std::move(endpoint)),
      welcome_(greeted.first_reply.welcome()),
      stream_(std::move(greeted.stream)) {}

absl::Status SessionLink::health() {
  const Lock lock(mutex_);
  return Health();
}

absl::Status SessionLink::WaitForRoom(const CallOptions& call) {
  Lock lock(mutex_);
  while (Health().ok() && queue_.weight() > welcome_.window_weight() && !InsideLibrary::Now()) {
    Flush();
    left_to_callers_until_ = {};
    wake_pump_.notify_one();
    has_room_.wait_until(lock, NextCheck(call));
    TD_RETURN_IF_ERROR(Interruption(call));
  }
  return Health();
}

absl::Status SessionLink::Send(const v1::Request& request) {
  const Lock lock(mutex_);
  TD_RETURN_IF_ERROR(Health());
  queue_.Add(request);
  Added(/*urgent=*/false);
  return {};
}

absl::StatusOr<uint64_t> SessionLink::Send(v1::Request& request, OnReply on_reply, bool urgent) {
  const Lock lock(mutex_);
  TD_RETURN_IF_ERROR(Health());
  request.set_id(++last_id_);
  open_[last_id_] = std::move(on_reply);
  queue_.Add(request);
  Added(urgent && open_.size() <= kManyOpenRequests);
  return last_id_;
}

void SessionLink::Hurry() {
  const Lock lock(mutex_);
  urgent_ |= queue_.open_bytes() > 0;
  FlushIfDue();
}

void SessionLink::Release(uint64_t handle) {
  const Lock lock(mutex_);
  if (!end_.ok()) return;
  queue_.Release(handle);
  Added(/*urgent=*/false);
}

void SessionLink::Abandon(uint64_t id, const absl::Status& reason) {
  Lock lock(mutex_);
  if (end_.ok()) AddCancel(id);
  const auto open = open_.extract(id);
  lock.unlock();
  if (open) open.mapped()(reason);
}

void SessionLink::AddCancel(uint64_t id) {
  v1::Request cancel;
  cancel.mutable_cancel()->set_request(id);
  queue_.Add(cancel);
  Added(/*urgent=*/false);
}

void SessionLink::Added(bool urgent) {
  urgent_ |= urgent;
  // After a quiet spell the request goes out at once. The end of that write also wakes a pump that
  // is reading, so that it starts to tick.
  ticking_ ? FlushIfDue() : Flush();
  if (urgent && reading_ && queue_.open_bytes() == 0) {
    // Its sender will probably wait, and ticks would only disturb a daemon on the same cores.
    ticking_ = false;
  } else {
    StartTicking();
  }
}

void SessionLink::StartTicking() {
  busy_this_tick_ = true;
  if (std::exchange(ticking_, true)) return;
  next_tick_ = Clock::now() + kTick;
  wake_pump_.notify_one();
}

void SessionLink::Tick() {
  const Clock::time_point now = Clock::now();
  if (!ticking_ || now < next_tick_) return;
  Flush();
  ticking_ = std::exchange(busy_this_tick_, false) || now < left_to_callers_until_;
  next_tick_ = now + kTick;
}

void SessionLink::FlushIfDue() {
  const int64_t bytes = queue_.open_bytes();
  if (!urgent_ && bytes < kWorthAMessageBytes) return;
  if (bytes >= kLargestBatchBytes || (stream_ != nullptr && stream_->unfinished_writes() == 0)) {
    Flush();
  }
}

void SessionLink::Flush() {
  urgent_ = false;
  const RequestQueue::Batch* batch = queue_.Cut();
  if (batch != nullptr || replies_acknowledged_ < replies_received_) Write(batch);
}

void SessionLink::Write(const RequestQueue::Batch* batch) {
  if (stream_ == nullptr) return;
  v1::SessionRequest head;
  head.set_acknowledged(replies_acknowledged_ = replies_received_);
  wire::Outgoing message;
  if (batch != nullptr) {
    head.set_sequence(batch->sequence);
    message = wire::Share(batch->requests);
  }
  message.head = head.SerializeAsString();  // Protobuf merges messages that are concatenated.
  stream_->Write(std::move(message));
}

void SessionLink::Await(Pending& pending, Clock::time_point until) {
  Lock lock(mutex_);
  urgent_ |= queue_.open_bytes() > 0;
  FlushIfDue();
  bool has_read = false;
  while (pending.awaits_reply() && !reading_ && stream_ != nullptr && end_.ok()) {
    ReadOnce(lock, until);
    has_read = true;
    if (Clock::now() >= until) break;
  }
  if (!pending.done() && Clock::now() < until) {
    sleepers_.push_back(&pending);
    if (!reading_) wake_pump_.notify_one();
    lock.unlock();
    pending.WaitUntil(until);
    lock.lock();
    std::erase(sleepers_, &pending);
  }
  if (!has_read) return;
  left_to_callers_until_ = Clock::now() + kTick;
  StartTicking();
  if (!sleepers_.empty() || stream_ == nullptr || !end_.ok()) wake_pump_.notify_one();
}

bool SessionLink::PumpShouldRead() const {
  return !reading_ && (Clock::now() >= left_to_callers_until_ ||
                       !std::ranges::all_of(sleepers_, &Pending::done));
}

void SessionLink::Pump() {
  Lock lock(mutex_);
  while (end_.ok()) {
    Tick();
    const Clock::time_point until = ticking_ ? next_tick_ : Clock::now() + kIdleRead;
    if (stream_ == nullptr && !reading_) {
      Reconnect(lock);
    } else if (PumpShouldRead()) {
      const bool has_sleeper = !sleepers_.empty();
      if (!ReadOnce(lock, until) || (!has_sleeper && sleepers_.empty())) continue;
      // A caller who has just waited will probably wait again, and is quicker reading for itself.
      left_to_callers_until_ = Clock::now() + kTick;
      StartTicking();
    } else {
      wake_pump_.wait_until(lock, until);
    }
  }
  SayGoodbye(lock);
}

bool SessionLink::ReadOnce(Lock& lock, Clock::time_point until) {
  reading_ = true;
  std::shared_ptr<wire::ClientStream> stream = stream_;
  lock.unlock();
  wire::ClientStream::Polled polled = stream->Poll(until);
  v1::SessionReply batch;
  if (polled.message) {
    if (absl::Status parsed = wire::Parse(*polled.message, batch); !parsed.ok())
      polled.end = parsed;
  }
  lock.lock();
  if (polled.end) {
    stream_ = nullptr;
    if (!polled.end->ok() && !IsLinkFailure(*polled.end)) End(lock, endpoint_.Blame(*polled.end));
    lock.unlock();
    stream = nullptr;
    lock.lock();
  } else {
    if (polled.message) HandleReplies(lock, batch);
    FlushIfDue();
  }
  reading_ = false;
  return !batch.replies().empty();
}

void SessionLink::HandleReplies(Lock& lock, v1::SessionReply& batch) {
  queue_.Acknowledge(batch);
  is_restarting_ = batch.restarting();
  has_room_.notify_all();
  if (batch.sequence() <= replies_received_) return;
  replies_received_ = batch.sequence();
  StartTicking();
  for (v1::Reply& reply : *batch.mutable_replies()) {
    auto open = open_.extract(reply.id());
    if (!open) {
      DiscardReply(reply);
      continue;
    }
    lock.unlock();
    const InsideLibrary inside;
    reply.has_error() ? open.mapped()(wire::FromProto(reply.error())) : open.mapped()(&reply);
    open = {};
    lock.lock();
  }
}

// Frees what the daemon made for a request that has been abandoned since.
void SessionLink::DiscardReply(const v1::Reply& reply) {
  if (reply.compile().program() != 0) queue_.Release(reply.compile().program());
  for (const auto* tensors : {&reply.lookup().tensors(), &reply.load_weights().tensors()}) {
    for (const auto& [key, tensor] : *tensors) queue_.Release(tensor.handle());
  }
  if (reply.has_download()) AddCancel(reply.id());
}

void SessionLink::FailOpenRequests(Lock& lock) {
  auto open = std::exchange(open_, {});
  const absl::Status reason = Health();
  if (end_.ok()) {
    for (const auto& [id, on_reply] : open) AddCancel(id);
  }
  has_room_.notify_all();
  lock.unlock();
  for (const auto& [id, on_reply] : open) on_reply(reason);
  open.clear();
  lock.lock();
}

void SessionLink::End(Lock& lock, const absl::Status& reason) {
  end_.Update(reason);
  wake_pump_.notify_one();
  FailOpenRequests(lock);
}

void SessionLink::Reconnect(Lock& lock) {
  const std::chrono::milliseconds lease(welcome_.lease_ms());
  const Clock::time_point broke = Clock::now();
  Clock::time_point refused_since = broke;
  for (Backoff backoff; !wake_pump_.wait_for(lock, backoff.Next(), [&] { return !end_.ok(); });) {
    const absl::Status failure = TryToResume(lock);
    if (failure.ok()) return;
    if (!IsLinkFailure(failure)) return End(lock, endpoint_.Blame(failure));
    const Clock::time_point now = Clock::now();
    const bool refused = IsRefusal(failure);
    const std::string cause = refused
                                  ? "the daemon has exited, or nothing listens there any more"
                                  : absl::StrCat("it is out of reach (", failure.message(), ")");
    if (now - broke > lease) {
      return End(lock, endpoint_.Blame(absl::UnavailableError(
                           absl::StrFormat("%s, and the session's lease of %s has run out", cause,
                                           absl::FormatDuration(absl::FromChrono(lease))))));
    }
    if (!(refused || IsHangUp(failure)) || is_restarting_) refused_since = now;
    const auto patience = !refused                    ? kHangUpPatience
                          : welcome_.saves_sessions() ? kUnannouncedRestartPatience
                                                      : kRefusalPatience;
    if (now - refused_since > patience && outage_.ok()) {
      // It may only be a tunnel that has closed, so the session is kept for the rest of its lease.
      outage_ = endpoint_.Blame(absl::UnavailableError(cause));
      FailOpenRequests(lock);
    }
  }
}

absl::Status SessionLink::TryToResume(Lock& lock) {
  v1::SessionRequest first;
  first.mutable_hello()->set_session(welcome_.session());
  first.set_acknowledged(replies_received_);
  lock.unlock();
  absl::StatusOr<Greeted> greeted = endpoint_.GreetAgain(first, [this] {
    const Lock relock(mutex_);
    return end_;
  });
  lock.lock();
  TD_RETURN_IF_ERROR(greeted.status());
  stream_ = std::move(greeted->stream);
  outage_ = absl::OkStatus();
  is_restarting_ = greeted->first_reply.restarting();
  queue_.Acknowledge(greeted->first_reply);
  for (const RequestQueue::Batch& batch : queue_.unacknowledged()) Write(&batch);
  Flush();
  has_room_.notify_all();
  return {};
}

void SessionLink::Close() {
  Lock lock(mutex_);
  if (!end_.ok()) return;
  if (stream_ != nullptr) {
    v1::SessionRequest goodbye;
    goodbye.set_close(true);
    stream_->Write(wire::Serialize(goodbye));
  }
  End(lock, absl::FailedPreconditionError("the client has been closed"));
}

// Reads to the end of the stream, by when the daemon has ended the session.
void SessionLink::SayGoodbye(Lock& lock) {
  const Clock::time_point limit = Clock::now() + kGoodbyeTime;
  if (!wake_pump_.wait_until(lock, limit, [&] { return !reading_; })) return;
  const std::shared_ptr<wire::ClientStream> stream = std::move(stream_);
  lock.unlock();
  while (stream != nullptr && Clock::now() < limit && !stream->Poll(limit).end) {
  }
}

}  // namespace tensord::client
