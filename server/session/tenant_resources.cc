#include "server/session/tenant_resources.h"

#include <algorithm>
#include <utility>

namespace tensord::server {
namespace {

std::string AsHolder(const std::string& tenant) { return "tenant '" + tenant + "'"; }

}  // namespace

TenantResources::TenantResources(std::string name, std::string owner_id,
                                 const DaemonResources& daemon)
    : tenant(std::move(name)),
      owner(std::move(owner_id)),
      sessions(AsHolder(tenant), "sessions", daemon.limits.sessions),
      calls(AsHolder(tenant), "open calls"),
      executables(AsHolder(tenant), "executables"),
      queued_bytes(AsHolder(tenant), "queued_bytes"),
      compiles(AsHolder(tenant), "compiles"),
      handles(AsHolder(tenant), "handles", daemon.limits.handles),
      request_bytes(AsHolder(tenant), "queued requests", daemon.limits.request_bytes),
      source_bytes(AsHolder(tenant), "memory for programs that wait to be compiled",
                   daemon.limits.source_bytes),
      loaded_programs(AsHolder(tenant), "loaded programs", daemon.limits.loaded_programs),
      loaded_bytes(AsHolder(tenant), "memory for loaded programs", daemon.limits.loaded_bytes),
      shared_segments(AsHolder(tenant), "shared memory", daemon.limits.shared_segments),
      names(daemon.options.max_handles, daemon.state, owner),
      largest_program_bytes_(daemon.options.limits.max_program_bytes) {
  // Requests are counted before they can be refused, so another tenant's may exceed the whole.
  request_bytes.set_guarantee(daemon.limits.request_bytes->limit() / 8);
  for (const auto& device : daemon.devices.all()) {
    devices[device.get()].memory.holder = AsHolder(tenant);
    devices[device.get()].storages = daemon.devices.SpillerOf(*device).storages();
  }
}

void TenantResources::NoteShared(const std::shared_ptr<Storage>& storage,
                                 const std::shared_ptr<SessionHoldings>& holder) {
  shared.Add(storage, holder->AmountsOfBlock(storage->device(), storage->size()), holder,
             storage->owner()->session());
}

void TenantResources::Configure(const TenantSettings& settings) {
  const Quotas& quotas = settings.quotas;
  admin = settings.admin;
  sessions.set_limit(quotas.sessions);
  executables.set_limit(quotas.executables);
  queued_bytes.set_limit(quotas.queued_bytes);
  compiles.set_limit(quotas.compiles);
  source_bytes.set_limit(std::max(quotas.memory_bytes, largest_program_bytes_));
  const int64_t device_count = std::max<int64_t>(std::ssize(devices), 1);
  names.set_quota(std::min(quotas.memory_bytes, kNoQuota / device_count) * device_count);
  for (auto& [device, usage] : devices) usage.memory.quota_bytes = quotas.memory_bytes;
}

}  // namespace tensord::server
