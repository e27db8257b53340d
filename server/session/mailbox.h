// The part of a session's stream that survives a broken connection.
#pragma once

#include <absl/status/statusor.h>

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <string>
#include <thread>

#include "proto/wire/transport.h"
#include "server/runtime/options.h"
#include "server/runtime/quota.h"
#include "server/session/call.h"

namespace tensord::server {

// Numbers the batches in both directions, keeps replies until the client has them, and weighs the
// queued work. One stream at a time is attached; its reader makes all the calls but the last two.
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

 private:
  class BatchSink;

  void Deliver(Answer answer);
  void Retire(int64_t weight);
  // These run under the lock.
  bool MustShrink(int64_t held_bytes) const;
  bool CanAnswer() const;
  bool HasNews() const;
  void CountKept(int64_t bytes);
  void WakeWriter();
  void DropAcknowledged(uint64_t sequence);
  void AwaitLoneAnswerBriefly(std::unique_lock<std::mutex>& lock);
  void NumberAnswers(std::unique_lock<std::mutex>& lock);
  void SendNews(std::unique_lock<std::mutex>& lock);
  v1::SessionReply Report();
  void WriteUntilDetached();

  const int64_t window_;
  const int64_t max_program_bytes_;
  Quota& queued_bytes_;
  Quota& request_bytes_;
  std::mutex mutex_;
  std::condition_variable has_news_;
  std::condition_variable state_changed_;
  bool closed_ = false;

  wire::ServerStream* stream_ = nullptr;
  std::thread writer_;
  bool writable_ = false;
  bool sending_ = false;
  bool held_back_ = false;

  uint64_t received_ = 0;
  int64_t queued_weight_ = 0;
  int64_t believed_weight_ = 0;  // What the client must assume from the last report.

  std::deque<Answer> answers_;
  // The reply batches (acknowledged_, acknowledged_ + size], serialised.
  std::deque<std::shared_ptr<const std::string>> kept_;
  int64_t kept_bytes_ = 0;
  uint64_t acknowledged_ = 0;
  uint64_t sent_ = 0;
};

}  // namespace tensord::server
