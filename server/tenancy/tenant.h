// Whoever owns some sessions and names.
#pragma once

#include <absl/status/statusor.h>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "server/runtime/reclaimer.h"
#include "server/session/mailbox.h"
#include "server/session/session.h"
#include "server/session/shared_memory.h"
#include "server/session/tenant_resources.h"

namespace tensord::server {

// A session, and what connects it with its client.
struct SessionRecord : std::enable_shared_from_this<SessionRecord> {
  explicit SessionRecord(Quota& shared_segments) : shared_memory(shared_segments) {}

  std::string name;     // Secret. Empty for the tenant's default session.
  uint64_t number = 0;  // Names it in the log.
  std::string client;   // What its client calls itself.
  Clock::time_point began = Clock::now();
  std::chrono::milliseconds lease{0};
  std::shared_ptr<Session> session;
  std::shared_ptr<Mailbox> mailbox;
  SharedSegment shared_memory;

  // How long after its last call its client may still be taken to be there.
  Clock::duration patience{};

  // A session that an earlier daemon saved is dormant until its client returns: its record stays in
  // the state folder, and nothing of it changes.
  Mutex waking;
  std::optional<Inheritance::Session> dormant ABSL_GUARDED_BY(waking);
  // It has tensors on this device, which is out of order, so it stays dormant for a later daemon.
  std::string faulty_device;

  // Guarded by the tenant's lock.
  int visits = 0;
  Clock::time_point last_visit;
  std::unordered_set<Credential> credentials;  // All that have been used to reach it.
  Quota::Ticket ticket;
  bool paused = false;
};

// A session's lease does not run while a call holds one of these.
using Visit = std::shared_ptr<SessionRecord>;

class Tenant;

// What the sessions of all tenants have in common.
struct SessionRegister {
  SessionRegister(SessionDirectory& all_tenants,
                  std::function<std::vector<Tenant*>()> list_tenants);

  const std::string run;  // Starts the name of every session of this run of the daemon.
  SessionDirectory& directory;
  std::atomic<uint64_t> last_number = 0;
  std::atomic<bool> admits_new = true;
  std::atomic<bool> is_stopping = false;  // Dormant sessions that end now keep their records.
  const std::function<std::vector<Tenant*>()> tenants;
  // Why the daemon before did not save each of these sessions. Set before any call is served.
  std::map<std::string, std::string> unsaved;
  Mutex reclaiming;  // Only one request at a time chooses sessions to end.
};

// Thread-safe. It must outlive its visits, and all work of its sessions.
class Tenant final : public ReclaimSource {
 public:
  Tenant(std::string name, std::string owner, DaemonResources& daemon,
         SessionRegister& all_sessions);

  TenantResources& resources() { return resources_; }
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
  // False if it has no session with this number, not even one whose work is still stopping.
  bool EndSession(uint64_t number, const std::string& reason);
  void EndAllSessions(const std::string& reason);
  // Call it several times a second. It pauses the work of absent clients, and ends the sessions
  // whose lease has run out.
  void KeepHouse();

  // Takes up what an earlier daemon left.
  void Inherit(Inheritance inheritance);
  // Ends absent sessions if only their spilled tensors keep the others from being saved. Blocks.
  void MakeRoomToSave();
  // The sessions that are not dormant, each with the part of its record that is about its client.
  std::vector<std::pair<std::shared_ptr<SessionRecord>, state::Session>> SessionsToSave();

  int64_t CountConnectedSessions();
  void Describe(v1::ListSessionsReply& reply);

 private:
  using Records = std::vector<std::shared_ptr<SessionRecord>>;
  using Filter = std::function<bool(const SessionRecord&)>;

  // A session that has ended, for as long as its work may still run or hold something.
  struct EndedSession {
    uint64_t number = 0;
    std::string client;
    Clock::time_point began;
    Clock::time_point time;
    std::shared_ptr<Session> session;
    std::weak_ptr<Mailbox> mailbox;
  };

  struct Absentee {
    Tenant* tenant;
    std::shared_ptr<SessionRecord> record;
    Clock::time_point last_visit;
  };

  // tenant_absence.cc
  Retry Reclaim(uint64_t asking_session, Clock::time_point since,
                const std::function<Shortage()>& measure) override;
  void HurryAbsentWork(const backends::Device& device, Clock::time_point since,
                       int64_t missing_bytes) override;
  // Ends `chosen`, of any tenants, unless a client has come back since `gone_since`.
  static void GiveWay(const std::vector<Absentee>& chosen, const std::string& what,
                      Clock::time_point gone_since);
  // Of these tenants, the longest absent first. Those of others than this one have had their grace
  // time.
  std::vector<Absentee> AwaySince(const std::vector<Tenant*>& tenants, Clock::time_point time,
                                  uint64_t except);
  Amounts HeldBy(Session& session, Mailbox* mailbox);
  // Of the sessions that have not ended.
  Holdings TakeStock();
  // What each session still holds that has only just ended, and did so before the given time.
  std::vector<Amounts> AboutToBeFreed(Clock::time_point ended_before);

  void MakeRoomForASession();
  // Those that `wanted`, which runs under the lock, picks. The last to be visited comes last.
  Records Select(const Filter& wanted);
  std::vector<EndedSession> LettingGo();
  // Ends all of them, or none if one has ended already or `unless`, which runs under the lock,
  // holds for one.
  bool End(const Records& records, const std::string& reason, const Filter& unless);

  absl::StatusOr<Visit> VisitOrBegin(const std::string& name, const Credential& credential)
      ABSL_LOCKS_EXCLUDED(mutex_);
  // tenant_restart.cc. Before the first call of its client, if it is dormant.
  absl::Status Wake(SessionRecord& record) ABSL_LOCKS_EXCLUDED(mutex_);
  static absl::Status RemoveRecord(SessionRecord& record);

  bool Knows(const Credential& credential) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::StatusOr<Visit> Add(const std::string& name, const v1::Hello& hello,
                            const Credential& credential) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  std::shared_ptr<SessionRecord> NewRecord(const std::string& name);
  Visit BeginVisit(const std::shared_ptr<SessionRecord>& record)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  DaemonResources& daemon_;
  SessionRegister& all_sessions_;
  TenantResources resources_;

  Mutex mutex_;
  std::vector<Credential> credentials_ ABSL_GUARDED_BY(mutex_);
  std::unordered_map<std::string, std::shared_ptr<SessionRecord>> sessions_ ABSL_GUARDED_BY(mutex_);
  std::vector<EndedSession> letting_go_ ABSL_GUARDED_BY(mutex_);
  // The latest sessions to end, and why they did.
  std::deque<std::pair<std::string, absl::Status>> ended_ ABSL_GUARDED_BY(mutex_);
};

absl::Status UnknownCaller();
// `reason` completes "the session has ended: ".
absl::Status SessionEnded(const std::string& reason);

}  // namespace tensord::server
