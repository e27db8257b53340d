#include "server/tenancy/tenant.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <openssl/crypto.h>

#include <algorithm>
#include <utility>

#include "core/base/status_macros.h"
#include "server/store/random_text.h"
#include "server/telemetry/log.h"

namespace tensord::server {
namespace {

constexpr size_t kRememberedEndings = 4096;
constexpr size_t kMaxClientNameBytes = 128;

bool IsVisited(const SessionRecord& record) { return record.visits > 0; }

bool IsDefault(const SessionRecord& record) { return record.name.empty(); }

bool Never(const SessionRecord& /*record*/) { return false; }

}  // namespace

absl::Status SessionEnded(const std::string& reason) {
  return absl::FailedPreconditionError(absl::StrCat("the session has ended: ", reason));
}

absl::Status UnknownCaller() {
  return absl::UnauthenticatedError(
      "the token or client certificate is not valid here; it may have been revoked");
}

SessionRegister::SessionRegister(SessionDirectory& all_tenants,
                                 std::function<std::vector<Tenant*>()> list_tenants)
    : run(RandomHex(64) + "-"), directory(all_tenants), tenants(std::move(list_tenants)) {}

Tenant::Tenant(std::string name, std::string owner, DaemonResources& daemon,
               SessionRegister& all_sessions)
    : daemon_(daemon),
      all_sessions_(all_sessions),
      resources_(std::move(name), std::move(owner), daemon) {}

void Tenant::Configure(const TenantSettings& settings) {
  resources_.Configure(settings);
  resources_.calls.set_limit(
      MaxCallsFor(std::min(settings.quotas.sessions, daemon_.options.max_sessions)));
  {
    const MutexLock lock(mutex_);
    credentials_ = settings.credentials;
  }
  const auto revoked = [this](const SessionRecord& record) {
    mutex_.AssertHeld();
    for (const Credential& used : record.credentials) {
      if (!Knows(used)) return true;
    }
    return false;
  };
  for (const auto& record : Select(revoked)) EndSession(*record, "its token was revoked");
}

bool Tenant::Accepts(const Credential& credential) {
  const MutexLock lock(mutex_);
  return Knows(credential);
}

bool Tenant::Knows(const Credential& credential) const {
  bool found = false;
  for (const Credential& known : credentials_) {
    found |= known.size() == credential.size() &&
             CRYPTO_memcmp(known.data(), credential.data(), known.size()) == 0;
  }
  return found;
}

absl::StatusOr<Visit> Tenant::OpenSession(const v1::Hello& hello, const Credential& credential) {
  MakeRoomForASession();
  const MutexLock lock(mutex_);
  if (!Knows(credential)) return UnknownCaller();  // It has only just been revoked.
  return Add(all_sessions_.run + RandomHex(128), hello, credential);
}

absl::StatusOr<Visit> Tenant::FindSession(const std::string& name, const Credential& credential) {
  if (name.empty() && resources_.sessions.Shortfall(1) > 0 && Select(IsDefault).empty())
    MakeRoomForASession();
  TD_ASSIGN_OR_RETURN(Visit visit, VisitOrBegin(name, credential));
  TD_RETURN_IF_ERROR(Wake(*visit));
  return visit;
}

absl::StatusOr<Visit> Tenant::VisitOrBegin(const std::string& name, const Credential& credential) {
  const MutexLock lock(mutex_);
  if (!Knows(credential)) return UnknownCaller();
  if (const auto found = sessions_.find(name); found != sessions_.end()) {
    found->second->credentials.insert(credential);
    return BeginVisit(found->second);
  }
  if (name.empty()) {
    v1::Hello hello;
    hello.set_client("plain RPCs");
    return Add(name, hello, credential);
  }
  for (const auto& [ended, reason] : ended_) {
    if (ended == name) return reason;
  }
  if (const auto unsaved = all_sessions_.unsaved.find(name);
      unsaved != all_sessions_.unsaved.end()) {
    return SessionEnded("the daemon has restarted, and could not save it: " + unsaved->second);
  }
  if (!name.starts_with(all_sessions_.run)) {
    return SessionEnded("the daemon has restarted, and the session's tensors are lost");
  }
  return SessionEnded("its lease ran out or it was closed, unless it never existed");
}

Visit Tenant::FindOpenSession(const std::string& name) {
  const MutexLock lock(mutex_);
  const auto found = sessions_.find(name);
  return name.empty() || found == sessions_.end() ? nullptr : BeginVisit(found->second);
}

absl::StatusOr<Visit> Tenant::Add(const std::string& name, const v1::Hello& hello,
                                  const Credential& credential) {
  if (!all_sessions_.admits_new) return absl::UnavailableError("the daemon is shutting down");
  const ServiceOptions& options = daemon_.options;
  TD_ASSIGN_OR_RETURN(Quota::Ticket ticket, resources_.sessions.TakeOne());
  const std::shared_ptr<SessionRecord> record = NewRecord(name);
  record->ticket = std::move(ticket);
  record->client = wire::ValidUtf8(hello.client().substr(0, kMaxClientNameBytes));
  record->lease = hello.lease_ms() <= 0
                      ? options.session_lease
                      : std::min(std::chrono::milliseconds(hello.lease_ms()),
                                 std::max(options.session_lease, options.max_session_lease));
  record->credentials = {credential};
  sessions_[name] = record;
  Log(LogLevel::kInfo, absl::StrFormat("session %d began: tenant %s, client %s", record->number,
                                       resources_.tenant, wire::Quoted(record->client)));
  return BeginVisit(record);
}

std::shared_ptr<SessionRecord> Tenant::NewRecord(const std::string& name) {
  auto record = std::make_shared<SessionRecord>(resources_.shared_segments);
  record->name = name;
  record->number = ++all_sessions_.last_number;
  // The default session has no connection to lose, so its callers may well be alive.
  if (name.empty()) record->patience = daemon_.options.grace_time;
  auto holdings = std::make_shared<SessionHoldings>(record->number, resources_.devices);
  record->session = std::make_shared<Session>(daemon_, resources_, all_sessions_.directory,
                                              Reclaimer(*this, std::move(holdings)));
  record->mailbox =
      std::make_shared<Mailbox>(daemon_.options, resources_.queued_bytes, resources_.request_bytes);
  return record;
}

Visit Tenant::BeginVisit(const std::shared_ptr<SessionRecord>& record) {
  ++record->visits;
  if (std::exchange(record->paused, false)) record->session->SetPaused(false);
  return {record.get(), [this, record](SessionRecord*) {
            const MutexLock lock(mutex_);
            --record->visits;
            record->last_visit = Clock::now();
          }};
}

Tenant::Records Tenant::Select(const Filter& wanted) {
  const MutexLock lock(mutex_);
  Records selected;
  for (const auto& [name, record] : sessions_) {
    if (wanted(*record)) selected.push_back(record);
  }
  std::ranges::sort(selected, {}, [](const auto& record) { return record->last_visit; });
  return selected;
}

std::vector<Tenant::EndedSession> Tenant::LettingGo() {
  const MutexLock lock(mutex_);
  return letting_go_;
}

bool Tenant::End(const Records& records, const std::string& reason, const Filter& unless) {
  const absl::Status status = SessionEnded(reason);
  {
    const MutexLock lock(mutex_);
    for (const auto& record : records) {
      const auto found = sessions_.find(record->name);
      if (found == sessions_.end() || found->second != record || unless(*record)) return false;
    }
    for (const auto& record : records) {
      record->ticket.reset();
      sessions_.erase(record->name);
      letting_go_.push_back({record->number, record->client, record->began, Clock::now(),
                             record->session, record->mailbox});
      ended_.emplace_back(record->name, status);
      if (ended_.size() > kRememberedEndings) ended_.pop_front();
    }
  }
  for (const auto& record : records) {
    if (const absl::Status removed =
            all_sessions_.is_stopping ? absl::OkStatus() : RemoveRecord(*record);
        !removed.ok()) {
      Log(LogLevel::kError, std::string(removed.message()));
    }
    record->mailbox->Close();
    record->session->End(status);
    Log(LogLevel::kInfo, absl::StrFormat("session %d ended: %s", record->number, reason));
  }
  return true;
}

void Tenant::EndSession(SessionRecord& record, const std::string& reason) {
  End({record.shared_from_this()}, reason, Never);
}

bool Tenant::EndSession(uint64_t number, const std::string& reason) {
  const Records found =
      Select([&](const SessionRecord& record) { return record.number == number; });
  if (!found.empty() && End(found, reason, Never)) return true;
  return std::ranges::any_of(LettingGo(), [&](const EndedSession& ended) {
    return ended.number == number && ended.session->HasWork();
  });
}

void Tenant::EndAllSessions(const std::string& reason) {
  for (const auto& record : Select(std::not_fn(Never))) EndSession(*record, reason);
}

void Tenant::MakeRoomForASession() {
  MakeRoom(*this, kNoSession, [&] { return ShortageOf({{&resources_.sessions, 1}}); });
}

int64_t Tenant::CountConnectedSessions() { return std::ssize(Select(IsVisited)); }

void Tenant::Describe(v1::ListSessionsReply& reply) {
  v1::ListSessionsReply::Tenant& tenant = *reply.add_tenants();
  tenant.set_name(resources_.tenant);
  for (const auto& [device, usage] : resources_.devices) {
    (*tenant.mutable_memory_used_bytes())[device->info().name] = usage.memory.used_bytes;
    (*tenant.mutable_host_bytes())[device->info().name] = usage.host_bytes;
    (*tenant.mutable_disk_bytes())[device->info().name] = usage.disk_bytes;
    const int64_t quota = usage.memory.quota_bytes;
    tenant.set_memory_quota_bytes(quota == kNoQuota ? 0 : quota);
  }
  const auto describe = [&](const auto& record) -> v1::ListSessionsReply::Session& {
    v1::ListSessionsReply::Session& session = *reply.add_sessions();
    record.session->Summarize(session);
    session.set_number(record.number);
    session.set_tenant(resources_.tenant);
    session.set_client(record.client);
    session.set_age_ms((Clock::now() - record.began) / std::chrono::milliseconds(1));
    return session;
  };
  // Whatever keeps a device busy must show, even a step that has outlasted its session.
  for (const EndedSession& ended : LettingGo()) {
    if (ended.session->HasWork()) describe(ended);
  }
  for (const auto& record : Select(std::not_fn(Never))) {
    v1::ListSessionsReply::Session& session = describe(*record);
    const MutexLock lock(mutex_);
    session.set_connected(IsVisited(*record));
  }
}

}  // namespace tensord::server
