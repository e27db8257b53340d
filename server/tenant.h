// Whoever owns some sessions and names. Sessions of one tenant may take memory from each other.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>
#include <absl/status/statusor.h>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "server/allotment.h"
#include "server/mailbox.h"
#include "server/reclaimer.h"
#include "server/session.h"
#include "server/shared_memory.h"

namespace tensord::server {

// A session, and what connects it with its client.
struct SessionRecord {
  std::string name;     // Secret. Empty for the tenant's default session.
  uint64_t number = 0;  // Names it in the log.
  std::string client;   // What its client calls itself.
  Clock::time_point began = Clock::now();
  std::chrono::milliseconds lease{0};
  std::shared_ptr<Session> session;
  std::shared_ptr<Mailbox> mailbox;
  SharedSegment shared_memory;

  // Guarded by the tenant's lock.
  int visits = 0;
  Clock::time_point last_visit;
  absl::flat_hash_set<Credential> credentials;  // All that have been used to reach it.
  std::vector<Quota::Ticket> tickets;
};

// A session's lease does not run while a call holds one of these.
using Visit = std::shared_ptr<SessionRecord>;

// What the sessions of all tenants have in common.
struct SessionRegister {
  SessionRegister(const ServiceOptions& options, Oversight& all_tenants);

  const std::string run;  // Starts the name of every session of this run of the daemon.
  Oversight& oversight;
  Quota sessions;
  std::atomic<uint64_t> last_number = 0;
  std::atomic<bool> admits_new = true;
};

// Thread-safe. It must outlive its visits, and all work of its sessions.
class Tenant final : public ReclaimSource {
 public:
  Tenant(std::string name, Machine& machine, SessionRegister& all_sessions);

  Allotment& allotment() { return allotment_; }
  // Ends the sessions that were reached with a credential that is no longer among the settings'.
  void Configure(const TenantSettings& settings);
  // Takes the same time whichever of its credentials is, or is nearly, equal.
  bool Accepts(const Credential& credential);

  absl::StatusOr<Visit> OpenSession(const v1::Hello& hello, const Credential& credential);
  // An empty name means the default session, which begins when it is needed. For a session that is
  // gone the error says why.
  absl::StatusOr<Visit> FindSession(const std::string& name, const Credential& credential);
  // For a caller whose only proof is the name. Null if there is no such session.
  Visit FindOpenSession(const std::string& name);

  // `reason` completes "the session has ended: ".
  void EndSession(SessionRecord& record, const std::string& reason);
  // False if it has no session with this number.
  bool EndSession(uint64_t number, const std::string& reason);
  void EndAllSessions(const std::string& reason);
  void EndExpiredSessions();

  int64_t CountConnectedSessions();
  void Describe(v1::ListSessionsReply& reply);

 private:
  using Records = std::vector<std::shared_ptr<SessionRecord>>;
  using Filter = std::function<bool(const SessionRecord&)>;

  backends::MemoryAccount& AccountOn(const backends::Device& device) override;
  // Ends the session that has been disconnected for longest.
  bool ReclaimFor(uint64_t session_number, const backends::Device& device) override;
  void MakeRoomIn(const Quota& quota) override;
  bool IsShortOfSessions() const;
  void MakeRoomForASession();
  // Those that `wanted`, which runs under the lock, picks. The last to be visited comes last.
  Records Select(const Filter& wanted);
  // `unless` runs under the lock. False if it, or someone else, got there first.
  bool End(SessionRecord& record, const std::string& reason, const Filter& unless);

  // These run under the lock.
  bool Knows(const Credential& credential) const;
  absl::StatusOr<Visit> Add(const std::string& name, const v1::Hello& hello,
                            const Credential& credential);
  Visit BeginVisit(const std::shared_ptr<SessionRecord>& record);

  Machine& machine_;
  SessionRegister& all_sessions_;
  Allotment allotment_;

  std::mutex mutex_;
  std::vector<Credential> credentials_;
  absl::flat_hash_map<std::string, std::shared_ptr<SessionRecord>> sessions_;
  // The latest sessions to end, and why they did.
  std::deque<std::pair<std::string, absl::Status>> ended_;
};

absl::Status UnknownCaller();

}  // namespace tensord::server
