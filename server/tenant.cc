#include "server/tenant.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/time/time.h>

#include <algorithm>
#include <random>

#include "server/log.h"

namespace tensord::server {
namespace {

constexpr size_t kRememberedEndings = 4096;

std::string RandomHex(int words) {
  std::random_device random("/dev/urandom");
  std::string hex;
  for (int i = 0; i < words; ++i) absl::StrAppendFormat(&hex, "%08x", random());
  return hex;
}

absl::Status SessionEnded(const std::string& reason) {
  return absl::FailedPreconditionError(absl::StrCat("the session has ended: ", reason));
}

bool IsVisited(const SessionRecord& record) { return record.visits > 0; }

bool HasTimeLeft(const SessionRecord& record) {
  return IsVisited(record) || Clock::now() < record.last_visit + record.lease;
}

bool Never(const SessionRecord& /*record*/) { return false; }

}  // namespace

Tenant::Tenant(Machine& machine)
    : machine_(machine), run_(RandomHex(2) + "-"), names_(machine.options.max_handles) {}

absl::StatusOr<Visit> Tenant::OpenSession(std::chrono::milliseconds lease) {
  const ServiceOptions& options = machine_.options;
  const auto longest = std::max(options.session_lease, options.max_session_lease);
  const std::lock_guard lock(mutex_);
  return Add(run_ + RandomHex(4),
             lease.count() > 0 ? std::min(lease, longest) : options.session_lease);
}

absl::StatusOr<Visit> Tenant::FindSession(const std::string& name) {
  const std::lock_guard lock(mutex_);
  if (const auto found = sessions_.find(name); found != sessions_.end()) {
    return BeginVisit(found->second);
  }
  if (name.empty()) return Add(name, machine_.options.session_lease);
  if (!name.starts_with(run_)) {
    return SessionEnded("the daemon has restarted, and the session's tensors are lost");
  }
  for (const auto& [ended, reason] : ended_) {
    if (ended == name) return reason;
  }
  return SessionEnded("its lease ran out or it was closed, unless it never existed");
}

absl::StatusOr<Visit> Tenant::Add(const std::string& name, std::chrono::milliseconds lease) {
  if (closed_) return absl::UnavailableError("the daemon is shutting down");
  if (std::ssize(sessions_) >= machine_.options.max_sessions) {
    return absl::ResourceExhaustedError(absl::StrFormat(
        "the daemon has as many sessions as the limit max-sessions of %d", sessions_.size()));
  }
  const auto record = std::make_shared<SessionRecord>();
  record->name = name;
  record->number = ++last_number_;
  record->lease = lease;
  record->session = std::make_shared<Session>(machine_, names_, Reclaimer(*this, record->number));
  record->mailbox = std::make_shared<Mailbox>(machine_.options);
  sessions_[name] = record;
  Log(LogLevel::kInfo, absl::StrFormat("session %d began%s", record->number,
                                       name.empty() ? " as the default one" : ""));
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

Tenant::Records Tenant::Select(const std::function<bool(const SessionRecord&)>& wanted) {
  const std::lock_guard lock(mutex_);
  Records selected;
  for (const auto& [name, record] : sessions_) {
    if (wanted(*record)) selected.push_back(record);
  }
  std::ranges::sort(selected, {}, [](const auto& record) { return record->last_visit; });
  return selected;
}

bool Tenant::End(SessionRecord& record, const std::string& reason,
                 const std::function<bool(const SessionRecord&)>& unless) {
  const absl::Status status = SessionEnded(reason);
  {
    const std::lock_guard lock(mutex_);
    const auto found = sessions_.find(record.name);
    if (found == sessions_.end() || found->second.get() != &record || unless(record)) return false;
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

void Tenant::EndAllSessions() {
  {
    const std::lock_guard lock(mutex_);
    closed_ = true;
  }
  for (const auto& record : Select(std::not_fn(Never))) {
    EndSession(*record, "the daemon is shutting down");
  }
}

bool Tenant::ReclaimFor(uint64_t session_number, const backends::Device& device) {
  // The default session has no connection to lose, so its callers may well be alive.
  const auto disconnected = [&](const SessionRecord& record) {
    return !IsVisited(record) && !record.name.empty() && record.number != session_number;
  };
  return std::ranges::any_of(Select(disconnected), [&](const auto& record) {
    return record->session->HasUsed(device) &&
           End(*record, "while it was disconnected, another session needed its memory", IsVisited);
  });
}

}  // namespace tensord::server
