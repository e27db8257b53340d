#include "tensord/admin.h"

#include <absl/strings/str_cat.h>

#include <utility>

#include "client/remote/cluster.h"
#include "core/base/status_macros.h"

namespace tensord {
namespace client {
namespace {

SessionUsage ReadSessionUsage(const v1::ListSessionsReply::Session& session) {
  return {.number = session.number(),
          .tenant = session.tenant(),
          .client = session.client(),
          .connected = session.connected(),
          .age = std::chrono::milliseconds(session.age_ms()),
          .tensors = session.tensors(),
          .tensor_bytes = session.tensor_bytes(),
          .programs = session.programs(),
          .queued_steps = session.queued_steps(),
          .running = session.running(),
          .executions = session.executions(),
          .busy_seconds = session.busy_seconds(),
          .host_bytes = session.host_bytes(),
          .disk_bytes = session.disk_bytes()};
}

absl::StatusOr<ServerUsage> AskForUsage(const Cluster& cluster, Connection& connection,
                                        const CallOptions& call) {
  v1::Request request;
  request.mutable_list_sessions();
  TD_ASSIGN_OR_RETURN(const v1::Reply reply, connection.Ask(request, call));
  ServerUsage usage{.server = connection.link().endpoint().name};
  for (const v1::ListSessionsReply::Tenant& tenant : reply.list_sessions().tenants()) {
    usage.tenants.push_back(
        {.name = tenant.name(), .memory_quota_bytes = tenant.memory_quota_bytes()});
    TenantUsage& own = usage.tenants.back();
    for (const auto& [sent, kept] : {std::pair(&tenant.memory_used_bytes(), &own.memory_used_bytes),
                                     std::pair(&tenant.host_bytes(), &own.host_bytes),
                                     std::pair(&tenant.disk_bytes(), &own.disk_bytes)}) {
      for (const auto& [remote_name, bytes] : *sent) {
        TD_ASSIGN_OR_RETURN(const RemoteDevice* device,
                            cluster.FindRemote(connection, remote_name));
        (*kept)[device->name] = bytes;
      }
    }
  }
  for (const v1::ListSessionsReply::Session& session : reply.list_sessions().sessions()) {
    usage.sessions.push_back(ReadSessionUsage(session));
  }
  return usage;
}

absl::StatusOr<std::vector<ServerUsage>> AskAllForUsage(const Cluster& cluster,
                                                        const CallOptions& call) {
  TD_RETURN_IF_ERROR(CheckNotForked());
  std::vector<ServerUsage> servers;
  for (const auto& connection : cluster.connections()) {
    TD_ASSIGN_OR_RETURN(servers.emplace_back(), AskForUsage(cluster, *connection, call));
  }
  return servers;
}

absl::Status AskToEvict(const Cluster& cluster, uint64_t session, const CallOptions& call) {
  TD_RETURN_IF_ERROR(CheckNotForked());
  if (cluster.connections().size() != 1) {
    return absl::InvalidArgumentError(
        absl::StrCat("each server numbers its own sessions, so expected one server, got ",
                     cluster.connections().size()));
  }
  v1::Request request;
  request.mutable_evict()->set_session(session);
  return cluster.connections()[0]->Ask(request, call).status();
}

}  // namespace
}  // namespace client

Result<std::vector<ServerUsage>> ListSessions(const Client& client, const CallOptions& call) {
  return FromAbsl(client::AskAllForUsage(*client::Access::ClusterOf(client), call));
}

Status Evict(const Client& client, uint64_t session, const CallOptions& call) {
  return FromAbsl(client::AskToEvict(*client::Access::ClusterOf(client), session, call));
}

}  // namespace tensord
