// Large transfers, which travel beside the session's stream.
#pragma once

#include <absl/status/status.h>

#include <array>
#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>

#include "client/bulk/chunk_queue.h"
#include "client/bulk/stripe.h"
#include "client/link/process.h"
#include "proto/wire/posix.h"
#include "proto/wire/protocol.h"

namespace tensord::client {

// Each direction has its own stripes, which start when they are first needed. So have the uploads
// of each Request.queue, since a stripe waits with an upload until that queue finds memory for it.
// Thread-safe.
class Bulk : public std::enable_shared_from_this<Bulk> {
 public:
  Bulk(std::shared_ptr<SessionLink> link, const ClientOptions& options);

  // The transfer must have its id. If it cannot be carried, it is ended.
  void Add(Direction direction, const std::shared_ptr<Transfer>& transfer);

  // Waits until uploads hold less than `limit` bytes of this process, then counts `bytes` more.
  absl::Status HoldBytes(int64_t bytes, int64_t limit, const CallOptions& call);
  void ReturnBytes(int64_t bytes);

  // Call it after closing the link. Destroying the result waits for the stripes.
  ThreadGroup Close();

 private:
  struct Route {
    ChunkQueue chunks;
    int stripes = 0;  // Guarded by mutex_.
  };

  absl::Status StartStripes(Direction direction, Route& route);

  const std::shared_ptr<SessionLink> link_;
  const int stripe_count_;
  const wire::Mapping shared_memory_;
  Route down_;
  std::array<Route, wire::kHighestQueue + 1> up_;

  std::mutex mutex_;
  std::condition_variable bytes_returned_;
  int64_t held_bytes_ = 0;
  bool closed_ = false;
  ThreadGroup threads_;
};

}  // namespace tensord::client
