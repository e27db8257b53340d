#include "client/remote/queued_work.h"

#include "client/remote/cluster.h"

namespace tensord::client {

std::vector<QueuedWork> QueuedWork::Of(const Client& client) {
  std::vector<QueuedWork> work;
  for (const auto& connection : Access::ClusterOf(client)->connections()) {
    v1::Request request;
    request.mutable_wait();
    if (const auto started = connection->Start(request, std::nullopt); started.ok()) {
      work.push_back({Event(*started), connection->shared_link(), request.id()});
    }
  }
  return work;
}

void QueuedWork::Cancel() const {
  v1::CancelRequest cancel;
  cancel.set_awaited_by(request);
  SendCancel(*link, cancel);
}

}  // namespace tensord::client
