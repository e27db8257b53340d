#include "server/session/mailbox.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <system_error>
#include <utility>

#include "proto/wire/convert.h"
#include "proto/wire/framing.h"
#include "server/runtime/out_of_memory.h"

namespace tensord::server {
namespace {

constexpr size_t kMaxRepliesPerBatch = 256;
// A short request can have a long reply.
constexpr size_t kFullBatchBytes = size_t{1} << 20;
// With this much queued, the client is not waiting for each reply, and replies are gathered.
constexpr int64_t kDeepQueueWeight = 256 << 10;
constexpr std::chrono::milliseconds kGatheringTime{2};
constexpr std::chrono::microseconds kBriefWait{30};
// What a session may hold, of requests and of replies, however much its tenant holds.
constexpr int64_t kAlwaysAllowedBytes = int64_t{1} << 20;

void AppendReply(const Answer& answer, std::string& batch) {
  v1::Reply reply;
  const absl::Status status = answer.finish(reply);
  if (!status.ok()) *reply.mutable_error() = wire::ToProto(status);
  reply.set_id(answer.id);
  wire::AppendElement(v1::SessionReply::kRepliesFieldNumber, reply, batch);
  answer.stopwatch.Stop();
}

// If there is no memory for the reply, a later batch gets that error in its place.
void AppendReplyOrFail(Answer answer, std::string& batch) {
  const size_t size_before = batch.size();
  try {
    AppendReply(answer, batch);
  } catch (const std::bad_alloc&) {
    batch.resize(size_before);
    answer.finish = [](v1::Reply&) { return kOutOfHostMemory; };
    const std::shared_ptr<ReplySink> sink = answer.sink;
    sink->Deliver(std::move(answer));
  }
}

}  // namespace

// A batch weighs on the window for as long as any of its calls or answers holds this.
class Mailbox::BatchSink final : public ReplySink {
 public:
  BatchSink(std::shared_ptr<Mailbox> mailbox, int64_t weight)
      : mailbox_(std::move(mailbox)), weight_(weight) {}
  ~BatchSink() override { mailbox_->Retire(weight_); }

  void Deliver(Answer answer) override { mailbox_->Deliver(std::move(answer)); }

 private:
  const std::shared_ptr<Mailbox> mailbox_;
  const int64_t weight_;
};

// With half the quota for a window, a client that is alone waits before it could be refused.
Mailbox::Mailbox(const ServiceOptions& options, Quota& queued_bytes, Quota& request_bytes)
    : window_(std::clamp<int64_t>(queued_bytes.limit() / 2, 1, options.queue_bytes)),
      max_program_bytes_(options.limits.max_program_bytes),
      queued_bytes_(queued_bytes),
      request_bytes_(request_bytes) {}

void Mailbox::AwaitDetachment() {
  while (stream_ != nullptr) {
    stream_->Cancel();
    state_changed_.WaitFor(mutex_, kCancelPollInterval);
  }
}

void Mailbox::Send(wire::Outgoing message) {
  wire::ServerStream& stream = *stream_;
  bool written = false;
  {
    const MutexUnlock unlock(mutex_);
    written = stream.Write(std::move(message));
  }
  writable_ &= written;
}

absl::Status Mailbox::Attach(wire::ServerStream& stream, const v1::Welcome& welcome,
                             uint64_t acknowledged) {
  const MutexLock lock(mutex_);
  AwaitDetachment();
  if (suspended_) return absl::UnavailableError("the daemon is restarting");
  if (closed_) return absl::UnavailableError("the session has just ended");
  try {
    writer_ = std::thread([this] { WriteUntilDetached(); });
  } catch (const std::system_error& error) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the daemon cannot start a thread for the session: ", error.what()));
  }
  stream_ = &stream;
  writable_ = sending_ = true;  // The writer waits until the welcome is out.
  DropAcknowledged(acknowledged);
  sent_ = acknowledged_;
  v1::SessionReply first = Report();
  *first.mutable_welcome() = welcome;
  Send(wire::Serialize(first));
  sending_ = held_back_ = false;
  has_news_.NotifyOne();
  return {};
}

void Mailbox::Detach() {
  const MutexLock lock(mutex_);
  writable_ = false;
  if (sending_) stream_->Cancel();  // The writer may be stuck behind a client who reads nothing.
  has_news_.NotifyOne();
  {
    const MutexUnlock unlock(mutex_);
    writer_.join();
  }
  stream_ = nullptr;
  state_changed_.NotifyAll();
}

bool Mailbox::WaitForRoom() {
  // An ordinary client is never held up here, so its cancellations are always read.
  const int64_t most = 2 * window_ + max_program_bytes_;
  const MutexLock lock(mutex_);
  while (queued_weight_ > most || MustShrink(queued_weight_)) {
    state_changed_.WaitFor(mutex_, kCancelPollInterval);
    wire::ServerStream& stream = *stream_;
    const MutexUnlock unlock(mutex_);
    if (stream.IsCancelled()) return false;
  }
  return true;
}

void Mailbox::Acknowledge(uint64_t sequence) {
  const MutexLock lock(mutex_);
  DropAcknowledged(std::min(sequence, sent_));
  WakeWriter();
}

void Mailbox::DropAcknowledged(uint64_t sequence) {
  for (; acknowledged_ < sequence && !kept_.empty(); ++acknowledged_) {
    CountKept(-std::ssize(*kept_.front()));
    kept_.pop_front();
  }
}

absl::StatusOr<std::shared_ptr<ReplySink>> Mailbox::Admit(uint64_t sequence, int64_t weight) {
  const MutexLock lock(mutex_);
  if (sequence != 0 && sequence <= received_) return nullptr;
  if (sequence != received_ + 1) {
    return absl::InvalidArgumentError(
        absl::StrFormat("expected batch number %d, got %d", received_ + 1, sequence));
  }
  received_ = sequence;
  held_back_ = true;
  return NewSink(weight);
}

std::shared_ptr<ReplySink> Mailbox::Readmit(int64_t weight) {
  const MutexLock lock(mutex_);
  return NewSink(weight);
}

std::shared_ptr<ReplySink> Mailbox::NewSink(int64_t weight) {
  queued_weight_ += weight;
  queued_bytes_.Add(weight);
  request_bytes_.Add(weight);
  believed_weight_ += weight;
  return std::make_shared<BatchSink>(shared_from_this(), weight);
}

// A GPU finishes a small program sooner than the writer's thread would wake.
void Mailbox::AwaitLoneAnswerBriefly() {
  if (sending_ || answers_.size() != 1 || answers_.front().event == nullptr) return;
  const std::shared_ptr<backends::Event> event = answers_.front().event;
  bool done = false;
  {
    const MutexUnlock unlock(mutex_);
    const Clock::time_point limit = Clock::now() + kBriefWait;
    done = event->IsDone();
    while (!done && Clock::now() < limit) done = event->IsDone();
  }
  if (done && !answers_.empty() && answers_.front().event == event) {
    answers_.front().waits_for_device = false;
  }
}

void Mailbox::Flush() {
  const MutexLock lock(mutex_);
  AwaitLoneAnswerBriefly();
  held_back_ = false;
  if (!sending_ && HasNews() && (answers_.empty() || !answers_.front().waits_for_device)) {
    SendNews();
  }
  WakeWriter();
}

int64_t Mailbox::queued_weight() {
  const MutexLock lock(mutex_);
  return queued_weight_;
}

void Mailbox::Close() {
  std::deque<Answer> dropped;  // Destroying an answer can take the lock.
  const MutexLock lock(mutex_);
  request_bytes_.Add(closed_ ? 0 : -kept_bytes_);
  closed_ = true;
  writable_ = false;
  dropped.swap(answers_);
  if (stream_ != nullptr) stream_->Cancel();
}

void Mailbox::AnnounceRestart() {
  const MutexLock lock(mutex_);
  restarting_ = true;
  WakeWriter();
}

void Mailbox::Suspend() {
  const MutexLock lock(mutex_);
  suspended_ = true;
  AwaitDetachment();
}

void Mailbox::Save(state::Session& record) {
  const MutexLock lock(mutex_);
  while (!answers_.empty()) NumberAnswers();
  record.set_received_batch(received_);
  record.set_acknowledged_batch(acknowledged_);
  for (const auto& batch : kept_) record.add_reply_batches(*batch);
}

void Mailbox::Restore(const state::Session& record) {
  const MutexLock lock(mutex_);
  received_ = record.received_batch();
  acknowledged_ = record.acknowledged_batch();
  for (const std::string& batch : record.reply_batches()) {
    CountKept(std::ssize(batch));
    kept_.push_back(std::make_shared<const std::string>(batch));
  }
}

void Mailbox::Deliver(Answer answer) {
  const MutexLock lock(mutex_);
  if (closed_) return;
  answers_.push_back(std::move(answer));
  WakeWriter();
}

void Mailbox::Retire(int64_t weight) {
  const MutexLock lock(mutex_);
  queued_weight_ -= weight;
  queued_bytes_.Add(-weight);
  request_bytes_.Add(-weight);
  state_changed_.NotifyAll();
  WakeWriter();
}

void Mailbox::CountKept(int64_t bytes) {
  kept_bytes_ += bytes;
  if (!closed_) request_bytes_.Add(bytes);
}

// New work is refused once the tenant has its share, but other requests and all replies still come.
// So at twice its share, a session that holds much is neither read nor answered until it holds
// less.
bool Mailbox::MustShrink(int64_t held_bytes) const {
  return held_bytes > kAlwaysAllowedBytes && request_bytes_.used() / 2 > request_bytes_.Allowance();
}

bool Mailbox::CanAnswer() const {
  return !answers_.empty() && kept_bytes_ < window_ && !MustShrink(kept_bytes_);
}

bool Mailbox::HasUnsent() const { return sent_ < acknowledged_ + kept_.size(); }

bool Mailbox::HasNews() const {
  const bool window_has_opened = believed_weight_ - queued_weight_ > window_ / 8;
  return writable_ &&
         (HasUnsent() || CanAnswer() || window_has_opened || restarting_ != reported_restart_);
}

void Mailbox::WakeWriter() {
  if (!held_back_ && !sending_ && HasNews()) has_news_.NotifyOne();
}

// Turns the first answers into the next batch. Quick ones never share it with one that waits.
void Mailbox::NumberAnswers() {
  auto batch = std::make_shared<std::string>();
  const bool waits = answers_.front().waits_for_device;
  for (size_t left = std::min(answers_.size(), kMaxRepliesPerBatch);
       left > 0 && batch->size() < kFullBatchBytes && !closed_ &&
       answers_.front().waits_for_device == waits;
       --left) {
    Answer answer = std::move(answers_.front());
    answers_.pop_front();
    const MutexUnlock unlock(mutex_);
    AppendReplyOrFail(std::exchange(answer, {}), *batch);
  }
  CountKept(std::ssize(*batch));
  kept_.push_back(std::move(batch));
}

v1::SessionReply Mailbox::Report() {
  v1::SessionReply report;
  report.set_acknowledged(received_);
  report.set_queued_weight(queued_weight_);
  believed_weight_ = queued_weight_;
  report.set_restarting(reported_restart_ = restarting_);
  return report;
}

void Mailbox::SendNews() {
  sending_ = true;
  if (!HasUnsent() && CanAnswer()) NumberAnswers();
  v1::SessionReply report = Report();
  wire::Outgoing message;
  if (HasUnsent()) {
    message = wire::Share(kept_[sent_ - acknowledged_]);
    report.set_sequence(++sent_);
  }
  message.head = report.SerializeAsString();  // Protobuf merges messages that are concatenated.
  Send(std::move(message));
  sending_ = false;
}

void Mailbox::WriteUntilDetached() {
  const MutexLock lock(mutex_);
  while (true) {
    while (writable_ && (sending_ || !HasNews())) has_news_.Wait(mutex_);
    if (!writable_) return;
    SendNews();
    if (answers_.size() < kMaxRepliesPerBatch && queued_weight_ > kDeepQueueWeight) {
      const MutexUnlock unlock(mutex_);
      std::this_thread::sleep_for(kGatheringTime);
    }
  }
}

}  // namespace tensord::server
