// tensorctl top and evict: who holds and runs what.
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/time/time.h>
#include <unistd.h>

#include <iostream>
#include <map>
#include <memory>
#include <thread>

#include "client/cli/commands.h"
#include "client/cli/output.h"
#include "client/link/pending.h"
#include "core/base/status_macros.h"
#include "proto/wire/protocol.h"
#include "tensord/admin.h"

namespace tensord::cli {
namespace {

struct TopFlags {
  bool json = false;
  bool once = false;
  std::optional<std::chrono::nanoseconds> interval;
};

Json SessionJson(const SessionUsage& session) {
  return {{"number", session.number},
          {"tenant", session.tenant},
          {"client", session.client},
          {"connected", session.connected},
          {"age_ms", session.age.count()},
          {"tensors", session.tensors},
          {"tensor_bytes", session.tensor_bytes},
          {"host_bytes", session.host_bytes},
          {"disk_bytes", session.disk_bytes},
          {"programs", session.programs},
          {"queued_steps", session.queued_steps},
          {"running", session.running},
          {"executions", session.executions},
          {"busy_ms", session.busy_seconds * 1e3}};
}

Json UsageJson(const std::vector<ServerUsage>& servers) {
  Json list = Json::array();
  for (const ServerUsage& server : servers) {
    Json tenants = Json::array();
    for (const TenantUsage& tenant : server.tenants) {
      const int64_t quota = tenant.memory_quota_bytes;
      tenants.push_back({{"name", tenant.name},
                         {"memory_used_bytes", tenant.memory_used_bytes},
                         {"host_bytes", tenant.host_bytes},
                         {"disk_bytes", tenant.disk_bytes},
                         {"memory_quota_bytes", quota == 0 ? Json() : Json(quota)}});
    }
    Json sessions = Json::array();
    for (const SessionUsage& session : server.sessions) sessions.push_back(SessionJson(session));
    list.push_back({{"server", server.server}, {"tenants", tenants}, {"sessions", sessions}});
  }
  return list;
}

std::string TenantsText(const ServerUsage& server) {
  Table rows = {{"TENANT", "DEVICE", "MEMORY", "QUOTA", "ON-HOST", "ON-DISK"}};
  // An older daemon does not say.
  const auto spilled = [](const std::map<std::string, int64_t>& bytes, const std::string& device) {
    return SizeText(bytes.contains(device) ? bytes.at(device) : 0);
  };
  for (const TenantUsage& tenant : server.tenants) {
    for (const auto& [device, bytes] : tenant.memory_used_bytes) {
      rows.push_back({tenant.name, device, SizeText(bytes),
                      tenant.memory_quota_bytes == 0 ? "-" : SizeText(tenant.memory_quota_bytes),
                      spilled(tenant.host_bytes, device), spilled(tenant.disk_bytes, device)});
    }
  }
  return TableText(rows);
}

// Remembers each session from one screen to the next, to show how busy it is now.
class SessionsView {
 public:
  std::string Text(const ServerUsage& server) {
    Table rows = {{"SESSION", "TENANT", "CLIENT", "AGE", "TENSORS", "HELD", "SPILLED", "PROGRAMS",
                   "EXECUTIONS", "BUSY", "QUEUED", "RUNNING"}};
    std::map<uint64_t, SessionUsage> before = std::exchange(last_seen_[server.server], {});
    for (const SessionUsage& session : server.sessions) {
      rows.push_back({absl::StrCat(session.number), session.tenant,
                      session.client + (session.connected ? "" : " (away)"),
                      absl::FormatDuration(absl::Seconds(session.age.count() / 1000)),
                      absl::StrCat(session.tensors), SizeText(session.tensor_bytes),
                      SizeText(session.host_bytes + session.disk_bytes),
                      absl::StrCat(session.programs), absl::StrCat(session.executions),
                      BusyText(before[session.number], session), absl::StrCat(session.queued_steps),
                      session.running.empty() ? "-" : session.running});
      last_seen_[server.server][session.number] = session;
    }
    return TableText(rows);
  }

 private:
  static std::string BusyText(const SessionUsage& before, const SessionUsage& now) {
    const double seconds = std::chrono::duration<double>(now.age - before.age).count();
    const double busy = now.busy_seconds - before.busy_seconds;
    return absl::StrFormat("%.0f%%", seconds > 0 ? 100 * busy / seconds : 0);
  }

  std::map<std::string, std::map<uint64_t, SessionUsage>> last_seen_;
};

// False at Ctrl-C or the command's deadline.
bool Pause(std::chrono::nanoseconds time, const CallOptions& call) {
  const auto until = client::Clock::now() + time;
  while (client::Interruption(call).ok() && client::Clock::now() < until) {
    std::this_thread::sleep_until(std::min(until, client::NextCheck(call)));
  }
  return client::Interruption(call).ok();
}

absl::Status ShowTop(const Server& server, const TopFlags& flags) {
  TD_ASSIGN_OR_RETURN(const Connection connection, server.Connect());
  const bool redraws = !flags.json && !flags.once && isatty(STDOUT_FILENO) == 1;
  const bool repeats = redraws || flags.interval;
  SessionsView view;
  do {
    TD_ASSIGN_OR_RETURN(const auto servers, ListSessions(connection.client, connection.call));
    std::string screen;
    for (const ServerUsage& usage : servers) {
      absl::StrAppend(&screen, wire::Printable(usage.server), "\n\n", TenantsText(usage), "\n",
                      view.Text(usage), "\n");
    }
    if (redraws) std::cout << "\x1b[H\x1b[J" << std::flush;
    TD_RETURN_IF_ERROR(Print(flags.json ? JsonText(UsageJson(servers), repeats ? -1 : 2) : screen));
  } while (repeats && Pause(flags.interval.value_or(std::chrono::seconds(1)), connection.call));
  return {};
}

}  // namespace

Command TopCommand() {
  const auto flags = std::make_shared<TopFlags>();
  Flag once = Switch("--once", flags->once, "Print once, even on a terminal");
  once.excludes = "--interval";
  return {.name = "top",
          .summary = "Show who holds and runs what; live on a terminal",
          .examples = {"top --server gpubox", "top --json --interval 10s"},
          .flags = {Duration("--interval", flags->interval,
                             "Print again after this long (default: 1s on a terminal, else never)"),
                    once, JsonFlag(flags->json)},
          .run = [flags](const Server& server) { return ShowTop(server, *flags); }};
}

Command EvictCommand() {
  const auto number = std::make_shared<uint64_t>();
  const auto set_number = [number](const std::string& text) {
    return absl::SimpleAtoi(text, number.get()) ? absl::OkStatus() : WrongValue("a number", text);
  };
  return {.name = "evict",
          .summary = "End a session, stop its work and free its memory",
          .examples = {"evict 17 --server gpubox"},
          .flags = {Required({"SESSION", "N", "Its number, as `top` shows it", set_number})},
          .run = [number](const Server& server) -> absl::Status {
            TD_ASSIGN_OR_RETURN(const Connection connection, server.Connect());
            return ToAbsl(Evict(connection.client, *number, connection.call));
          }};
}

}  // namespace tensord::cli
