// The client's end of a Session stream.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/status/statusor.h>

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "client/link/endpoint.h"
#include "client/link/pending.h"
#include "client/link/request_queue.h"

namespace tensord::client {

// Delivers requests in order and exactly once, over as many connections as that takes.
//
// Waking a thread costs a good part of a round trip, so a caller who waits for a reply writes its
// request and reads the stream itself. The link's own thread, the pump, reads when no caller does.
// It also sends, within a tick, requests that nobody waits for; that is what batches them.
//
// Thread-safe.
class SessionLink {
 public:
  // Called once, with no lock held. It may take what it likes from the reply.
  using OnReply = std::function<void(const absl::StatusOr<v1::Reply*>&)>;

  SessionLink(Endpoint endpoint, Greeted greeted);

  const Endpoint& endpoint() const { return endpoint_; }
  const v1::Welcome& welcome() const { return welcome_; }
  // Why requests cannot be sent: for good, or for as long as nothing listens at the address.
  absl::Status health();

  // Gives the first of `count` new handles.
  uint64_t NewHandles(size_t count) { return next_handle_.fetch_add(count); }

  // Blocks while the window is full. Whoever sends work without waiting for it calls this first.
  absl::Status WaitForRoom(const CallOptions& call);
  // These never block. The second sets the request's id, and gives it. A request that is not urgent
  // waits up to a tick for others to travel with.
  absl::Status Send(const v1::Request& request);
  absl::StatusOr<uint64_t> Send(v1::Request& request, OnReply on_reply, bool urgent = true);
  // Makes the requests so far urgent.
  void Hurry();
  void Release(uint64_t handle);
  // Cancels a request. If it has no reply yet, its callback is given `reason`.
  void Abandon(uint64_t id, const absl::Status& reason);

  // Returns when `pending` is done, or at `until`.
  void Await(Pending& pending, Clock::time_point until);

  // The body of the link's thread. It returns soon after Close, or when the session is lost.
  void Pump();
  // Fails all open and later requests, and has the pump end the session.
  void Close();

 private:
  using Lock = std::unique_lock<std::mutex>;

  // All of these run under the lock. Those that take it release it meanwhile.
  absl::Status Health() const { return end_.ok() ? outage_ : end_; }
  void AddCancel(uint64_t id);
  void Added(bool urgent);
  void StartTicking();
  void Tick();
  void Flush();
  void FlushIfDue();
  void Write(const RequestQueue::Batch* batch);
  bool PumpShouldRead() const;
  // True if it brought replies.
  bool ReadOnce(Lock& lock, Clock::time_point until);
  void HandleReplies(Lock& lock, v1::SessionReply& batch);
  void DiscardReply(const v1::Reply& reply);
  void FailOpenRequests(Lock& lock);
  void End(Lock& lock, const absl::Status& reason);
  void Reconnect(Lock& lock);
  absl::Status TryToResume(Lock& lock);
  void SayGoodbye(Lock& lock);

  const Endpoint endpoint_;
  const v1::Welcome welcome_;
  std::atomic<uint64_t> next_handle_ = 1;

  std::mutex mutex_;
  std::condition_variable wake_pump_;
  std::condition_variable has_room_;
  absl::Status end_;
  absl::Status outage_;
  bool is_restarting_ = false;  // The daemon has said that it saves the session, and stops.
  std::shared_ptr<wire::ClientStream> stream_;  // Null while disconnected.

  RequestQueue queue_;
  bool urgent_ = false;  // Someone wants a reply to a request that is in no batch yet.
  uint64_t last_id_ = 0;
  absl::flat_hash_map<uint64_t, OnReply> open_;
  uint64_t replies_received_ = 0;
  uint64_t replies_acknowledged_ = 0;

  bool reading_ = false;
  std::vector<const Pending*> sleepers_;  // Waiting callers who do not read.
  Clock::time_point left_to_callers_until_;
  bool ticking_ = false;
  bool busy_this_tick_ = false;
  Clock::time_point next_tick_;
};

}  // namespace tensord::client
