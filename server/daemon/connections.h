// The daemon's open connections: who is behind each, and how many of them anyone may have.
#pragma once

#include <absl/base/thread_annotations.h>
#include <absl/status/statusor.h>
#include <absl/synchronization/mutex.h>
#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <unordered_map>

#include "core/base/file.h"
#include "server/daemon/fair_share.h"
#include "server/daemon/limited_warnings.h"
#include "server/daemon/receive_meter.h"
#include "server/daemon/socket_owner.h"
#include "server/daemon/system_limits.h"

namespace tensord::server {

// Who is at the other end of a connection.
struct Peer {
  SocketOwner user;
  // Groups the connections that have no tenant yet: a Unix user, or else a host's address.
  std::string origin;
};

// A connection is anonymous until a call on it has been admitted for a tenant. Anyone can make
// anonymous ones, so only a few are kept, and the origin with the most of them loses its oldest.
//
// A connection's `name` is what gRPC gives as the peer of its calls. gRPC owns the sockets, and
// closes one only after its last call has ended, so a call always finds its own connection here.
// Thread-safe. It must outlive its tickets.
class Connections {
 public:
  // Counts a call for as long as it lives.
  using Ticket = std::shared_ptr<void>;

  explicit Connections(const ConnectionLimits& limits);

  int64_t max_receive_bytes() const { return max_receive_bytes_; }

  // False while too many connections that were told to close are still open.
  bool HasRoom() ABSL_LOCKS_EXCLUDED(mutex_);
  // Call it before gRPC gets the socket. False if an open connection has the same name.
  bool Add(const std::string& name, int socket, Peer peer) ABSL_LOCKS_EXCLUDED(mutex_);
  // Closes the anonymous connections that have sent more than any caller without a token needs to.
  // Call it a few times a second.
  void CheckAnonymous() ABSL_LOCKS_EXCLUDED(mutex_);
  // While incoming messages take more than max-receive-bytes, closes the fullest connection of the
  // tenant that has the most. Anonymous connections count as one tenant. Call it many times a
  // second.
  void CheckReceiving() ABSL_LOCKS_EXCLUDED(mutex_);

  // These fail with UNAVAILABLE, so that clients try again.
  absl::StatusOr<Peer> PeerOf(const std::string& name) ABSL_LOCKS_EXCLUDED(mutex_);
  // Whoever reads a message from the connection must release it here.
  absl::StatusOr<std::shared_ptr<ReceiveMeter>> MeterOf(const std::string& name)
      ABSL_LOCKS_EXCLUDED(mutex_);
  // Counts a call against the tenant's share, and the connection too if it was anonymous.
  absl::StatusOr<Ticket> AdmitCall(const std::string& name, const std::string& tenant)
      ABSL_LOCKS_EXCLUDED(mutex_);
  // Counts a reflection call or a health watch, which has no tenant, against its origin's share.
  absl::StatusOr<Ticket> AdmitAnonymousCall(const std::string& name) ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  using Clock = std::chrono::steady_clock;

  enum class State : uint8_t { kAnonymous, kAdmitted, kClosing };

  struct Connection {
    int socket;
    ino_t inode;  // Tells whether `socket` is still this connection's.
    uint64_t number;
    Peer peer;
    std::shared_ptr<ReceiveMeter> meter;
    State state = State::kAnonymous;
    std::string tenant;  // Once admitted.
    bool has_sent_too_much = false;
  };

  static bool IsOpen(const Connection& connection);

  // Takes a connection out of the counts of its present state.
  void LeaveState(const Connection& connection) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Close(Connection& connection) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void CloseOldestOfBusiestOrigin() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Drops the records of connections that gRPC has closed, which it does without telling anyone.
  void EraseClosed() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // The same, unless it has only just done so.
  void ForgetClosed() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Closes one, and gives how many bytes that frees.
  int64_t CloseFullestOfFullestTenant() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Ticket TicketFor(FairShare& share, const std::string& holder);

  const int64_t max_anonymous_;
  const int64_t max_receive_bytes_;
  LimitedWarnings warnings_;

  absl::Mutex mutex_;
  std::unordered_map<std::string, Connection> by_name_ ABSL_GUARDED_BY(mutex_);
  // By origin, and then by number.
  std::unordered_map<std::string, std::map<uint64_t, Connection*>> anonymous_
      ABSL_GUARDED_BY(mutex_);
  int64_t anonymous_count_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t closing_count_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t last_number_ ABSL_GUARDED_BY(mutex_) = 0;
  Clock::time_point next_forgetting_ ABSL_GUARDED_BY(mutex_);
  Clock::time_point next_receive_check_ ABSL_GUARDED_BY(mutex_);
  FairShare admitted_ ABSL_GUARDED_BY(mutex_);
  FairShare calls_ ABSL_GUARDED_BY(mutex_);
  FairShare anonymous_calls_ ABSL_GUARDED_BY(mutex_);
  // A descriptor number kept for Close, which must work when no other is free.
  const FileDescriptor spare_;
  const FileDescriptor null_device_;
};

}  // namespace tensord::server
