#include "client/graph/location.h"

#include <atomic>
#include <mutex>
#include <ranges>
#include <vector>

#include "client/graph/lru_cache.h"
#include "client/graph/node.h"
#include "client/remote/cluster.h"
#include "core/base/status_macros.h"

namespace tensord::graph {

// One for each client. Its programs point to their cluster without owning it, or the two would keep
// each other alive.
struct ExecutableCache : LruCache<Executable> {
  ExecutableCache() : LruCache(256) {}
};

namespace {

std::atomic<int64_t> compile_count = 0;

struct KnownClients {
  std::mutex mutex;  // Also guards each cluster's `executables`.
  std::vector<std::weak_ptr<client::Cluster>> oldest_first;
};

KnownClients& Known() {
  static auto* const known = new KnownClients();
  return *known;
}

std::shared_ptr<client::Cluster> NewestCluster() {
  const std::lock_guard lock(Known().mutex);
  for (const auto& known : Known().oldest_first | std::views::reverse) {
    if (auto cluster = known.lock()) return cluster;
  }
  return nullptr;
}

ExecutableCache& CacheOf(client::Cluster& cluster) {
  const std::lock_guard lock(Known().mutex);
  if (cluster.executables == nullptr) cluster.executables = std::make_shared<ExecutableCache>();
  return *cluster.executables;
}

}  // namespace

const std::string& Location::name() const {
  return device != nullptr ? device->name : client::DeviceName(nullptr);
}

Location LocationOf(const client::RemoteBuffer& buffer) { return {buffer.cluster, &buffer.device}; }

const client::RemoteDevice* DeviceOf(const client::RemoteBuffer& buffer) { return &buffer.device; }

const std::shared_ptr<const Shape>& ShapeOf(const client::RemoteBuffer& buffer) {
  return buffer.shape;
}

absl::StatusOr<Location> FindDevice(const Client& client, std::string_view name,
                                    const CallOptions& call) {
  const std::shared_ptr<client::Cluster>& cluster = client::Access::ClusterOf(client);
  TD_ASSIGN_OR_RETURN(const client::RemoteDevice* device, cluster->Find(name, call));
  return Location{cluster, device};
}

Client ClientAt(const Location& location) { return client::Access::MakeClient(location.cluster); }

absl::StatusOr<Client> DefaultClient(const CallOptions& call) {
  TD_RETURN_IF_ERROR(client::CheckNotForked());
  static auto* const connecting = new std::mutex();
  const std::lock_guard lock(*connecting);
  if (auto cluster = NewestCluster()) return client::Access::MakeClient(std::move(cluster));
  TD_ASSIGN_OR_RETURN(Client connected, Client::Connect({}, call));
  // Made after gRPC's own statics, so it ends its session before they go.
  static const Client kept = connected;
  return connected;
}

void NoteNewClient(const std::shared_ptr<client::Cluster>& cluster) {
  const std::lock_guard lock(Known().mutex);
  std::erase_if(Known().oldest_first, [](const auto& known) { return known.expired(); });
  Known().oldest_first.push_back(cluster);
}

absl::StatusOr<Tensor> BufferAt(const Tensor& buffer, const Location& location,
                                const CallOptions& call) {
  const client::RemoteBuffer& source = *Access::BufferOf(buffer);
  if (&source.device == location.device) return buffer;
  if (source.cluster == location.cluster) return ToAbsl(buffer.CopyTo(location.name(), call));
  TD_ASSIGN_OR_RETURN(const Literal value, buffer.Download(buffer.shape().layout(), call));
  return ToAbsl(ClientAt(location).Upload(value, location.name(), call));
}

absl::StatusOr<Executable> CachedExecutable(const Location& location, const std::string& key,
                                            absl::FunctionRef<absl::StatusOr<std::string>()> text,
                                            const CallOptions& call) {
  ExecutableCache& cache = CacheOf(*location.cluster);
  std::string device_key = location.name() + " " + key;
  if (std::optional<Executable> found = cache.Find(device_key)) return *std::move(found);
  TD_ASSIGN_OR_RETURN(const std::string program, text());
  const Client borrowed =
      client::Access::MakeClient({std::shared_ptr<void>(), location.cluster.get()});
  TD_ASSIGN_OR_RETURN(Executable executable, borrowed.Compile(program, {}, location.name(), call));
  ++compile_count;
  cache.Insert(std::move(device_key), executable);
  return executable;
}

int64_t CompileCount() { return compile_count; }

}  // namespace tensord::graph
