// Client's methods for published tensors and weights files.
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <tuple>
#include <utility>

#include "client/graph/evaluate.h"
#include "client/remote/cluster.h"
#include "core/base/status_macros.h"
#include "proto/wire/convert.h"
#include "proto/wire/protocol.h"

namespace tensord {
namespace client {
namespace {

using TensorInfos = google::protobuf::Map<std::string, v1::TensorInfo>;

absl::StatusOr<NamedTensors> AdoptTensors(const std::shared_ptr<Cluster>& cluster,
                                          const Connection& connection, const TensorInfos& infos) {
  NamedTensors tensors;
  absl::Status visible;
  for (const auto& [key, info] : infos) {
    TD_ASSIGN_OR_RETURN(const auto* device, cluster->FindRemote(connection, info.device()));
    TD_ASSIGN_OR_RETURN(Shape shape, wire::FromProto(info.shape()));
    tensors[key] = Access::MakeTensor(cluster, *device, info.handle(),
                                      std::make_shared<Shape>(std::move(shape)));
    visible.Update(CheckVisible(*device));
  }
  // Only now, so that every handle is released.
  if (!visible.ok())
    return absl::FailedPreconditionError(
        absl::StrCat(visible.message(), ", where the tensors are"));
  return tensors;
}

absl::Status UnpublishOn(Connection& connection, std::string_view name, const CallOptions& call) {
  v1::Request request;
  request.mutable_unpublish()->set_name(wire::ValidUtf8(name));
  return connection.Ask(request, call).status();
}

// A lost server may be the one that had the name, so its error says more than NOT_FOUND.
void KeepMoreTelling(absl::Status& kept, const absl::Status& other) {
  if (kept.ok() || absl::IsNotFound(kept)) kept = other;
}

absl::Status PublishTensors(const Cluster& cluster, std::string_view name,
                            const NamedTensors& tensors, const CallOptions& call) {
  TD_RETURN_IF_ERROR(CheckNotForked());
  v1::Request request;
  request.mutable_publish()->set_name(wire::ValidUtf8(name));
  auto& handles = *request.mutable_publish()->mutable_tensors();
  Connection* home = cluster.connections()[0].get();
  for (const auto& [key, tensor] : tensors) {
    TD_ASSIGN_OR_RETURN(const RemoteBuffer* buffer, UsableBuffer(tensor));
    if (handles.empty()) home = &buffer->connection();
    if (buffer->cluster.get() != &cluster || &buffer->connection() != home) {
      return absl::InvalidArgumentError(absl::StrCat(
          "tensor ", wire::Quoted(key),
          ": tensors that are published together must be this client's, and on one server"));
    }
    handles[wire::ValidUtf8(key)] = buffer->handle;
  }
  TD_RETURN_IF_ERROR(home->Ask(request, call).status());
  for (const auto& other : cluster.connections()) {
    if (other.get() != home) UnpublishOn(*other, name, call).IgnoreError();
  }
  return {};
}

absl::StatusOr<NamedTensors> LookUpTensors(const std::shared_ptr<Cluster>& cluster,
                                           std::string_view name, const CallOptions& call) {
  TD_RETURN_IF_ERROR(CheckNotForked());
  absl::Status failure;
  for (const auto& connection : cluster->connections()) {
    v1::Request request;
    request.mutable_lookup()->set_name(wire::ValidUtf8(name));
    const absl::StatusOr<v1::Reply> reply = connection->Ask(request, call);
    if (reply.ok()) return AdoptTensors(cluster, *connection, reply->lookup().tensors());
    KeepMoreTelling(failure, reply.status());
  }
  return failure;
}

absl::StatusOr<std::vector<PublishedTensor>> ListTensors(const Cluster& cluster,
                                                         const CallOptions& call) {
  TD_RETURN_IF_ERROR(CheckNotForked());
  std::vector<PublishedTensor> listed;
  size_t lost = 0;
  for (const auto& connection : cluster.connections()) {
    v1::Request request;
    request.mutable_list_published();
    const absl::StatusOr<v1::Reply> reply = connection->Ask(request, call);
    if (!reply.ok()) {
      TD_RETURN_IF_ERROR(Interruption(call));
      if (++lost == cluster.connections().size()) return reply.status();
      continue;
    }
    for (const auto& entry : reply->list_published().entries()) {
      TD_ASSIGN_OR_RETURN(const auto* device,
                          cluster.FindRemote(*connection, entry.tensor().device()));
      TD_ASSIGN_OR_RETURN(Shape shape, wire::FromProto(entry.tensor().shape()));
      listed.push_back({entry.name(), entry.key(), std::move(shape), device->name});
    }
  }
  std::ranges::sort(listed, {}, [](const auto& entry) { return std::tie(entry.name, entry.key); });
  return listed;
}

absl::Status UnpublishEverywhere(const Cluster& cluster, std::string_view name,
                                 const CallOptions& call) {
  TD_RETURN_IF_ERROR(CheckNotForked());
  bool removed = false;
  absl::Status failure;
  for (const auto& connection : cluster.connections()) {
    const absl::Status status = UnpublishOn(*connection, name, call);
    removed |= status.ok();
    if (!status.ok()) KeepMoreTelling(failure, status);
  }
  return removed ? absl::OkStatus() : failure;
}

absl::StatusOr<NamedTensors> LoadWeightsFile(const std::shared_ptr<Cluster>& cluster,
                                             std::string_view file, std::string_view device_name,
                                             const CallOptions& call) {
  TD_ASSIGN_OR_RETURN(const RemoteDevice* device, cluster->Find(device_name, call));
  v1::Request request;
  request.mutable_load_weights()->set_file(wire::ValidUtf8(file));
  request.mutable_load_weights()->set_device(device->remote_name);
  TD_ASSIGN_OR_RETURN(const v1::Reply reply, device->connection->Ask(request, call));
  return AdoptTensors(cluster, *device->connection, reply.load_weights().tensors());
}

}  // namespace
}  // namespace client

Status Client::Publish(std::string_view name, const NamedTensors& tensors,
                       const CallOptions& call) const {
  const absl::StatusOr<NamedTensors> buffers = graph::BuffersOf(tensors, *this, call);
  if (!buffers.ok()) return FromAbsl(buffers.status());
  return FromAbsl(client::PublishTensors(*cluster_, name, *buffers, call));
}

Result<NamedTensors> Client::Lookup(std::string_view name, const CallOptions& call) const {
  return FromAbsl(client::LookUpTensors(cluster_, name, call));
}

Result<std::vector<PublishedTensor>> Client::ListPublished(const CallOptions& call) const {
  return FromAbsl(client::ListTensors(*cluster_, call));
}

Status Client::Unpublish(std::string_view name, const CallOptions& call) const {
  return FromAbsl(client::UnpublishEverywhere(*cluster_, name, call));
}

Result<NamedTensors> Client::LoadWeights(std::string_view file, std::string_view device,
                                         const CallOptions& call) const {
  return FromAbsl(client::LoadWeightsFile(cluster_, file, device, call));
}

}  // namespace tensord
