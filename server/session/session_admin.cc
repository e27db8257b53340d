// The handlers that look at, and end, other sessions.
#include "server/session/session.h"

namespace tensord::server {

absl::Status Session::ListSessions(const CallPtr& call) {
  call->Reply([&directory = directory_, &asker = resources_](v1::Reply& reply) {
    directory.ListSessions(asker, *reply.mutable_list_sessions());
    return absl::OkStatus();
  });
  return {};
}

absl::Status Session::Evict(const v1::EvictRequest& request, const CallPtr& call) {
  if (!call->wants_reply()) return absl::InvalidArgumentError("an eviction needs an id");
  call->Reply([&directory = directory_, &asker = resources_,
               session = request.session()](v1::Reply& reply) {
    reply.mutable_evict();
    return directory.Evict(asker, session);
  });
  return {};
}

void Session::Summarize(v1::ListSessionsReply::Session& summary) {
  const MutexLock lock(mutex_);
  const HandleTable::Totals held = handles_.Count();
  summary.set_tensors(held.tensors);
  summary.set_tensor_bytes(held.tensor_bytes);
  summary.set_programs(held.programs);
  summary.set_host_bytes(held.host_bytes);
  summary.set_disk_bytes(held.disk_bytes);
  for (const auto& [key, queue] : queues_) {
    const WorkQueue::Summary work = queue->Summarize();
    summary.set_queued_steps(summary.queued_steps() + work.queued_steps);
    summary.set_executions(summary.executions() + work.executions);
    summary.set_busy_seconds(summary.busy_seconds() +
                             std::chrono::duration<double>(work.busy_time).count());
    if (!work.running.empty()) summary.set_running(wire::ValidUtf8(work.running.substr(0, 128)));
  }
}

}  // namespace tensord::server
