// Whoever owns some sessions and names. Sessions of one tenant may take memory from each other.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/status/statusor.h>

#include <chrono>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <string>

#include "server/mailbox.h"
#include "server/name_store.h"
#include "server/reclaimer.h"
#include "server/session.h"
#include "server/shared_memory.h"

namespace tensord::server {

// A session, and what connects it with its client.
struct SessionRecord {
  std::string name;     // Secret. Empty for the tenant's default session.
  uint64_t number = 0;  // Names it in the log.
  std::chrono::milliseconds lease{0};
  std::shared_ptr<Session> session;
  std::shared_ptr<Mailbox> mailbox;
  SharedSegment shared_memory;

  // Guarded by the tenant's lock.
  int visits = 0;
  Clock::time_point last_visit;
};

// A session's lease does not run while a call holds one of these.
using Visit = std::shared_ptr<SessionRecord>;

// Thread-safe. It must outlive its visits, and all work of its sessions.
class Tenant final : public ReclaimSource {
 public:
  explicit Tenant(Machine& machine);

  // A zero lease means the default one.
  absl::StatusOr<Visit> OpenSession(std::chrono::milliseconds lease);
  // An empty name means the default session, which begins when it is needed. For a session that is
  // gone the error says why.
  absl::StatusOr<Visit> FindSession(const std::string& name);
  // `reason` completes "the session has ended: ".
  void EndSession(SessionRecord& record, const std::string& reason);

  void EndExpiredSessions();
  // Also refuses all new ones.
  void EndAllSessions();

 private:
  using Records = std::vector<std::shared_ptr<SessionRecord>>;

  // Ends the session that has been disconnected for longest.
  bool ReclaimFor(uint64_t session_number, const backends::Device& device) override;
  // Those that `wanted`, which runs under the lock, picks.
  Records Select(const std::function<bool(const SessionRecord&)>& wanted);
  // `unless` runs under the lock. False if it, or someone else, got there first.
  bool End(SessionRecord& record, const std::string& reason,
           const std::function<bool(const SessionRecord&)>& unless);

  // These run under the lock.
  absl::StatusOr<Visit> Add(const std::string& name, std::chrono::milliseconds lease);
  Visit BeginVisit(const std::shared_ptr<SessionRecord>& record);

  Machine& machine_;
  const std::string run_;  // Starts the name of every session of this run of the daemon.
  NameStore names_;

  std::mutex mutex_;
  bool closed_ = false;
  uint64_t last_number_ = 0;
  absl::flat_hash_map<std::string, std::shared_ptr<SessionRecord>> sessions_;
  // The latest sessions to end, and why they did.
  std::deque<std::pair<std::string, absl::Status>> ended_;
};

}  // namespace tensord::server
