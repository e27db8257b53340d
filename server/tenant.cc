#include "server/tenant.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/time/time.h>
#include <openssl/crypto.h>

#include <algorithm>
#include <thread>
#include <utility>

#include "core/status_macros.h"
#include "server/log.h"
#include "server/random_text.h"

namespace tensord::server {
namespace {

constexpr size_t kRememberedEndings = 4096;
constexpr size_t kMaxClientNameBytes = 128;
constexpr std::chrono::seconds kLongestRelease{2};

absl::Status SessionEnded(const std::string& reason) {
  return absl::FailedPreconditionError(absl::StrCat("the session has ended: ", reason));
}

bool IsVisited(const SessionRecord& record) { return record.visits > 0; }

bool HasTimeLeft(const SessionRecord& record) {
  return IsVisited(record) || Clock::now() < record.last_visit + record.lease;
}

bool IsDefault(const SessionRecord& record) { return record.name.empty(); }

// The default session has no connection to lose, so its callers may well be alive.
bool IsDisconnected(const SessionRecord& record) {
  return !IsVisited(record) && !IsDefault(record);
}

bool Never(const SessionRecord& /*record*/) { return false; }

}  // namespace

absl::Status UnknownCaller() {
  return absl::UnauthenticatedError(
      "the token or client certificate is not valid here; it may have been revoked");
}

SessionRegister::SessionRegister(const ServiceOptions& options, Oversight& all_tenants)
    : run(RandomHex(64) + "-"), oversight(all_tenants), sessions("the daemon", "max-sessions") {
  sessions.set_limit(options.max_sessions);
}

Tenant::Tenant(std::string name, Machine& machine, SessionRegister& all_sessions)
    : machine_(machine), all_sessions_(all_sessions), allotment_(std::move(name), machine) {}

void Tenant::Configure(const TenantSettings& settings) {
  allotment_.Configure(settings);
  allotment_.calls.set_limit(
      MaxCallsFor(std::min(settings.quotas.sessions, machine_.options.max_sessions)));
  {
    const std::lock_guard lock(mutex_);
    credentials_ = settings.credentials;
  }
  const auto revoked = [this](const SessionRecord& record) {
    return !std::ranges::all_of(record.credentials, [&](const auto& used) { return Knows(used); });
  };
  for (const auto& record : Select(revoked)) EndSession(*record, "its token was revoked");
}

bool Tenant::Accepts(const Credential& credential) {
  const std::lock_guard lock(mutex_);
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
  const std::lock_guard lock(mutex_);
  if (!Knows(credential)) return UnknownCaller();  // It has only just been revoked.
  return Add(all_sessions_.run + RandomHex(128), hello, credential);
}

absl::StatusOr<Visit> Tenant::FindSession(const std::string& name, const Credential& credential) {
  if (name.empty() && IsShortOfSessions() && Select(IsDefault).empty()) MakeRoomForASession();
  const std::lock_guard lock(mutex_);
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
  if (!name.starts_with(all_sessions_.run)) {
    return SessionEnded("the daemon has restarted, and the session's tensors are lost");
  }
  for (const auto& [ended, reason] : ended_) {
    if (ended == name) return reason;
  }
  return SessionEnded("its lease ran out or it was closed, unless it never existed");
}

Visit Tenant::FindOpenSession(const std::string& name) {
  const std::lock_guard lock(mutex_);
  const auto found = sessions_.find(name);
  return name.empty() || found == sessions_.end() ? nullptr : BeginVisit(found->second);
}

absl::StatusOr<Visit> Tenant::Add(const std::string& name, const v1::Hello& hello,
                                  const Credential& credential) {
  if (!all_sessions_.admits_new) return absl::UnavailableError("the daemon is shutting down");
  const ServiceOptions& options = machine_.options;
  const auto record = std::make_shared<SessionRecord>();
  for (Quota* quota : {&allotment_.sessions, &all_sessions_.sessions}) {
    TD_ASSIGN_OR_RETURN(record->tickets.emplace_back(), quota->TakeOne());
  }
  record->name = name;
  record->number = ++all_sessions_.last_number;
  record->client = wire::ValidUtf8(hello.client().substr(0, kMaxClientNameBytes));
  record->lease = hello.lease_ms() <= 0
                      ? options.session_lease
                      : std::min(std::chrono::milliseconds(hello.lease_ms()),
                                 std::max(options.session_lease, options.max_session_lease));
  record->credentials = {credential};
  record->session = std::make_shared<Session>(machine_, allotment_, all_sessions_.oversight,
                                              Reclaimer(*this, record->number));
  record->mailbox = std::make_shared<Mailbox>(options, allotment_.queued_bytes);
  sessions_[name] = record;
  Log(LogLevel::kInfo, absl::StrFormat("session %d began: tenant %s, client %s", record->number,
                                       allotment_.tenant, wire::Quoted(record->client)));
  return BeginVisit(record);
}

Visit Tenant::BeginVisit(const std::shared_ptr<SessionRecord>& record) {
  ++record->visits;
  return {record.get(), [this, record](SessionRecord*) {
            const std::lock_guard lock(mutex_);
            --record->visits;
            record->last_visit = Clock::now();
          }};
}

Tenant::Records Tenant::Select(const Filter& wanted) {
  const std::lock_guard lock(mutex_);
  Records selected;
  for (const auto& [name, record] : sessions_) {
    if (wanted(*record)) selected.push_back(record);
  }
  std::ranges::sort(selected, {}, [](const auto& record) { return record->last_visit; });
  return selected;
}

bool Tenant::End(SessionRecord& record, const std::string& reason, const Filter& unless) {
  const absl::Status status = SessionEnded(reason);
  {
    const std::lock_guard lock(mutex_);
    const auto found = sessions_.find(record.name);
    if (found == sessions_.end() || found->second.get() != &record || unless(record)) return false;
    record.tickets.clear();
    sessions_.erase(found);
    ended_.emplace_back(record.name, status);
    if (ended_.size() > kRememberedEndings) ended_.pop_front();
  }
  record.mailbox->Close();
  record.session->End(status);
  Log(LogLevel::kInfo, absl::StrFormat("session %d ended: %s", record.number, reason));
  return true;
}

void Tenant::EndSession(SessionRecord& record, const std::string& reason) {
  End(record, reason, Never);
}

void Tenant::EndExpiredSessions() {
  for (const auto& record : Select(std::not_fn(HasTimeLeft))) {
    const std::string lease = absl::FormatDuration(absl::FromChrono(record->lease));
    End(*record, absl::StrCat("its lease of ", lease, " ran out"), HasTimeLeft);
  }
}

bool Tenant::EndSession(uint64_t number, const std::string& reason) {
  const Records found =
      Select([&](const SessionRecord& record) { return record.number == number; });
  return !found.empty() && End(*found[0], reason, Never);
}

void Tenant::EndAllSessions(const std::string& reason) {
  for (const auto& record : Select(std::not_fn(Never))) EndSession(*record, reason);
}

backends::MemoryAccount& Tenant::AccountOn(const backends::Device& device) {
  return allotment_.On(device).memory;
}

bool Tenant::ReclaimFor(uint64_t session_number, const backends::Device& device) {
  return std::ranges::any_of(Select(IsDisconnected), [&](const auto& record) {
    return record->number != session_number && record->session->HasUsed(device) &&
           End(*record, "while it was disconnected, another session needed its memory", IsVisited);
  });
}

void Tenant::MakeRoomIn(const Quota& quota) {
  const auto holds_some = [&](const SessionRecord& record) {
    return &quota == &allotment_.queued_bytes ? record.mailbox->HasQueued()
                                              : record.session->HoldsTicketOf(quota);
  };
  const std::string reason =
      absl::StrCat("while it was disconnected, another session needed its ", quota.name());
  for (const auto& record : Select(IsDisconnected)) {
    if (!quota.full()) return;
    if (!holds_some(*record) || !End(*record, reason, IsVisited)) continue;
    // Its work lets go at the device's next turn, or once its compile has been stopped.
    const Clock::time_point limit = Clock::now() + kLongestRelease;
    while (quota.full() && holds_some(*record) && Clock::now() < limit) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  }
}

bool Tenant::IsShortOfSessions() const {
  return allotment_.sessions.full() || all_sessions_.sessions.full();
}

void Tenant::MakeRoomForASession() {
  if (!IsShortOfSessions()) return;
  std::ignore = std::ranges::any_of(Select(IsDisconnected), [&](const auto& record) {
    return End(*record, "while it was disconnected, another session needed its place", IsVisited);
  });
}

int64_t Tenant::CountConnectedSessions() { return std::ssize(Select(IsVisited)); }

void Tenant::Describe(v1::ListSessionsReply& reply) {
  v1::ListSessionsReply::Tenant& tenant = *reply.add_tenants();
  tenant.set_name(allotment_.tenant);
  for (const auto& [device, usage] : allotment_.devices) {
    (*tenant.mutable_memory_used_bytes())[device->info().name] = usage.memory.used_bytes;
    const int64_t quota = usage.memory.quota_bytes;
    tenant.set_memory_quota_bytes(quota == kNoQuota ? 0 : quota);
  }
  for (const auto& record : Select(std::not_fn(Never))) {
    v1::ListSessionsReply::Session& session = *reply.add_sessions();
    record->session->Summarize(session);
    session.set_number(record->number);
    session.set_tenant(allotment_.tenant);
    session.set_client(record->client);
    session.set_age_ms((Clock::now() - record->began) / std::chrono::milliseconds(1));
    const std::lock_guard lock(mutex_);
    session.set_connected(IsVisited(*record));
  }
}

}  // namespace tensord::server
