// The requests that the daemon does not have yet.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <string>

#include "tensord/v1/tensord.pb.h"

namespace tensord::client {

// Gathers requests into numbered batches, and keeps these until they are acknowledged. Not
// thread-safe.
class RequestQueue {
 public:
  struct Batch {
    uint64_t sequence = 0;
    std::shared_ptr<const std::string> requests;  // Serialised fields of a SessionRequest.
    int64_t weight = 0;
  };

  void Add(const v1::Request& request);
  // Neighbouring releases travel as one request.
  void Release(uint64_t handle);

  // About the size of what is in no batch yet.
  int64_t open_bytes() const;
  // Makes that a batch, if there is any.
  const Batch* Cut();

  void Acknowledge(const v1::SessionReply& report);
  const std::deque<Batch>& unacknowledged() const { return unacknowledged_; }
  // Of all that is here or queued at the daemon, as far as is known.
  int64_t weight() const;

 private:
  void Append(const v1::Request& request);
  void AddReleases();

  std::string open_;
  int64_t open_requests_weight_ = 0;
  v1::Request releases_;
  uint64_t last_sequence_ = 0;
  std::deque<Batch> unacknowledged_;
  int64_t unacknowledged_weight_ = 0;
  int64_t daemon_weight_ = 0;
};

}  // namespace tensord::client
