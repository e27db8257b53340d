// The part of a session's stream that survives a broken connection.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <deque>
#include <memory>
#include <string>
#include <thread>

#include "proto/wire/transport.h"
#include "server/runtime/options.h"
#include "server/runtime/quota.h"
#include "server/session/call.h"
#include "state.pb.h"

namespace tensord::server {

// Numbers the batches in both directions, keeps replies until the client has them, and weighs the
// queued work. One stream at a time is attached; its reader makes the calls up to Flush.
class Mailbox : public std::enable_shared_from_this<Mailbox> {
 public:
  // Queued requests count against both quotas, and replies that are kept against the second.
  Mailbox(const ServiceOptions& options, Quota& queued_bytes, Quota& request_bytes);

  // See Welcome.window_weight.
  int64_t window() const { return window_; }

  // Cancels the previous stream and waits for it to detach. Then sends `welcome`, and the replies
  // after `acknowledged`. Fails if the session has ended, or with RESOURCE_EXHAUSTED if no thread
  // can be started for the replies.
  absl::Status Attach(wire::ServerStream& stream, const v1::Welcome& welcome,
                      uint64_t acknowledged);
  void Detach();

  // Blocks while the client is far past its window. False if the stream is cancelled meanwhile.
  bool WaitForRoom();
  void Acknowledge(uint64_t sequence);
  // Gives the sink for a new batch's replies, or null for a batch that has come before. Replies are
  // then held back until Flush.
  absl::StatusOr<std::shared_ptr<ReplySink>> Admit(uint64_t sequence, int64_t weight);
  // Sends the replies that are ready, on this thread if that needs no waiting.
  void Flush();

  // Thread-safe.
  int64_t queued_weight();
  // Drops all replies. A stream that is attached is cancelled.
  void Close();

  // These are for a restart, in this order. The first tells the client that one is coming.
  void AnnounceRestart();
  // Cancels the stream, and waits until it has detached. No other can attach.
  void Suspend();
  // Finishes all answers, and writes down its place in the stream.
  void Save(state::Session& record);
  void Restore(const state::Session& record);
  // As Admit, for a saved request, whose batch has come before.
  std::shared_ptr<ReplySink> Readmit(int64_t weight);

 private:
  class BatchSink;

  void Deliver(Answer answer);
  void Retire(int64_t weight);
  std::shared_ptr<ReplySink> NewSink(int64_t weight) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool MustShrink(int64_t held_bytes) const;
  bool CanAnswer() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool HasUnsent() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool HasNews() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void CountKept(int64_t bytes) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void WakeWriter() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void DropAcknowledged(uint64_t sequence) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  v1::SessionReply Report() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // These release the lock meanwhile.
  void AwaitDetachment() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void AwaitLoneAnswerBriefly() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void NumberAnswers() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Send(wire::Outgoing message) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void SendNews() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void WriteUntilDetached() ABSL_LOCKS_EXCLUDED(mutex_);

  const int64_t window_;
  const int64_t max_program_bytes_;
  Quota& queued_bytes_;
  Quota& request_bytes_;
  std::thread writer_;  // Only the attached stream's reader uses it.

  Mutex mutex_;
  CondVar has_news_;
  CondVar state_changed_;
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
  bool suspended_ ABSL_GUARDED_BY(mutex_) = false;
  bool restarting_ ABSL_GUARDED_BY(mutex_) = false;
  bool reported_restart_ ABSL_GUARDED_BY(mutex_) = false;

  wire::ServerStream* stream_ ABSL_GUARDED_BY(mutex_) = nullptr;
  bool writable_ ABSL_GUARDED_BY(mutex_) = false;
  bool sending_ ABSL_GUARDED_BY(mutex_) = false;
  bool held_back_ ABSL_GUARDED_BY(mutex_) = false;

  uint64_t received_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t queued_weight_ ABSL_GUARDED_BY(mutex_) = 0;
  // What the client must assume from the last report.
  int64_t believed_weight_ ABSL_GUARDED_BY(mutex_) = 0;

  std::deque<Answer> answers_ ABSL_GUARDED_BY(mutex_);
  // The reply batches (acknowledged_, acknowledged_ + size], serialised.
  std::deque<std::shared_ptr<const std::string>> kept_ ABSL_GUARDED_BY(mutex_);
  int64_t kept_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t acknowledged_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t sent_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace tensord::server
