// A tenant's sessions from one run of the daemon to the next.
#include <absl/strings/str_format.h>

#include <algorithm>
#include <utility>

#include "core/base/status_macros.h"
#include "server/session/session_restorer.h"
#include "server/store/file_io.h"
#include "server/telemetry/log.h"
#include "server/tenancy/tenant.h"

namespace tensord::server {
namespace {

using std::chrono::milliseconds;

// The steady clock starts again with the machine, so records use the calendar's.
int64_t CalendarMillisecondsNow() {
  return std::chrono::system_clock::now().time_since_epoch() / milliseconds(1);
}

int64_t ToCalendar(Clock::time_point time) {
  return CalendarMillisecondsNow() - (Clock::now() - time) / milliseconds(1);
}

Clock::time_point FromCalendar(int64_t time) {
  return Clock::now() - milliseconds(std::max<int64_t>(CalendarMillisecondsNow() - time, 0));
}

}  // namespace

std::vector<std::pair<std::shared_ptr<SessionRecord>, state::Session>> Tenant::SessionsToSave() {
  std::vector<std::pair<std::shared_ptr<SessionRecord>, state::Session>> sessions;
  for (const std::shared_ptr<SessionRecord>& record :
       Select([](const SessionRecord&) { return true; })) {
    if (const MutexLock lock(record->waking); record->dormant) continue;
    state::Session& saved = sessions.emplace_back(record, state::Session()).second;
    saved.set_owner(resources_.owner);
    saved.set_name(record->name);
    saved.set_client(record->client);
    saved.set_lease_ms(record->lease.count());
    saved.set_began_ms(ToCalendar(record->began));
    const MutexLock lock(mutex_);
    for (const Credential& credential : record->credentials) saved.add_credentials(credential);
    saved.set_was_connected(!record->paused);
    saved.set_last_visit_ms(ToCalendar(record->visits > 0 ? Clock::now() : record->last_visit));
  }
  return sessions;
}

void Tenant::MakeRoomToSave() {
  if (CountConnectedSessions() == 0) return;
  const auto list_all = [&] { return daemon_.devices.ListAllStorages(); };
  MakeRoom(*this, kNoSession, [&] {
    int64_t bytes = 0;
    for (const std::shared_ptr<Storage>& storage : list_all()) {
      if (storage->use() == Storage::Use::kTensor && !storage->owner()->is_absent() &&
          storage->extent() == nullptr) {
        bytes += SpillFile::SpaceFor(storage->size());
      }
    }
    return bytes == 0 ? Shortage() : ShortageInFolder(*daemon_.state, bytes, list_all);
  });
}

void Tenant::Inherit(Inheritance inheritance) {
  SessionRestorer restorer(daemon_, resources_);
  for (const Inheritance::Name& name : inheritance.names) restorer.RestoreName(name);
  for (Inheritance::Session& saved : inheritance.sessions) {
    const std::shared_ptr<SessionRecord> record = NewRecord(saved.record.name());
    // A limit that has been lowered takes nothing away.
    record->ticket = resources_.sessions.TakeOne().value_or(nullptr);
    record->client = saved.record.client();
    record->lease = milliseconds(saved.record.lease_ms());
    record->began = FromCalendar(saved.record.began_ms());
    record->last_visit = FromCalendar(saved.record.last_visit_ms());
    // A client that was there is waiting, and it is the daemon that has been away.
    if (saved.record.was_connected() && Clock::now() < record->last_visit + record->lease) {
      record->last_visit = Clock::now();
    }
    record->credentials.insert(saved.record.credentials().begin(),
                               saved.record.credentials().end());
    record->paused = true;
    record->session->SetPaused(true);
    record->shared_memory.Drop();  // Its client has mapped the last daemon's.
    restorer.RestoreHandles(saved, *record->session, *record->mailbox);
    for (const state::Session::Handle& handle : saved.record.handles()) {
      const std::string& device = handle.tensor().device();
      if (daemon_.devices.IsFaulty(device)) record->faulty_device = device;
    }
    if (!record->faulty_device.empty()) {
      Log(LogLevel::kError, absl::StrFormat("session %d waits for a daemon that can use %s",
                                            record->number, record->faulty_device));
    }
    saved.record.clear_handles();
    saved.record.clear_reply_batches();
    {
      const MutexLock lock(record->waking);
      record->dormant = std::move(saved);
    }
    Log(LogLevel::kInfo,
        absl::StrFormat("session %d was taken up: tenant %s, client %s", record->number,
                        resources_.tenant, wire::Quoted(record->client)));
    const MutexLock lock(mutex_);
    sessions_[record->name] = record;
  }
}

absl::Status Tenant::Wake(SessionRecord& record) {
  const MutexLock lock(record.waking);
  if (!record.dormant) return {};
  // With this code the client tries again. The sessions to save have been listed without this one.
  if (!all_sessions_.admits_new) return absl::UnavailableError("the daemon is restarting");
  if (!record.faulty_device.empty()) {
    return absl::UnavailableError(
        absl::StrFormat("the session waits for %s, which is out of order", record.faulty_device));
  }
  // Once anything of it has changed, no later daemon may go back to the record.
  if (const absl::Status removed = RemoveFile(record.dormant->path); !removed.ok()) {
    return absl::UnavailableError(removed.message());
  }
  Inheritance::Session saved = *std::exchange(record.dormant, std::nullopt);
  saved.extents = {};
  return SessionRestorer::Replay(saved.record, *record.session, *record.mailbox);
}

absl::Status Tenant::RemoveRecord(SessionRecord& record) {
  const MutexLock lock(record.waking);
  if (!record.dormant) return {};
  TD_RETURN_IF_ERROR(RemoveFile(record.dormant->path));
  record.dormant.reset();
  return {};
}

}  // namespace tensord::server
