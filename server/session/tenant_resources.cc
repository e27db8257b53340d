#include "server/session/tenant_resources.h"

#include <algorithm>
#include <utility>

namespace tensord::server {
namespace {

std::string AsHolder(const std::string& tenant) { return "tenant '" + tenant + "'"; }

}  // namespace

Allotment::Allotment(std::string name, const Machine& machine)
    : tenant(std::move(name)),
      sessions(AsHolder(tenant), "sessions", machine.limits.sessions),
      calls(AsHolder(tenant), "open calls"),
      executables(AsHolder(tenant), "executables"),
      queued_bytes(AsHolder(tenant), "queued_bytes"),
      compiles(AsHolder(tenant), "compiles"),
      handles(AsHolder(tenant), "handles", machine.limits.handles),
      request_bytes(AsHolder(tenant), "queued requests", machine.limits.request_bytes),
      source_bytes(AsHolder(tenant), "memory for programs that wait to be compiled",
                   machine.limits.source_bytes),
      loaded_programs(AsHolder(tenant), "loaded programs", machine.limits.loaded_programs),
      loaded_bytes(AsHolder(tenant), "memory for loaded programs", machine.limits.loaded_bytes),
      shared_segments(AsHolder(tenant), "shared memory", machine.limits.shared_segments),
      names(machine.options.max_handles),
      largest_program_bytes_(machine.options.limits.max_program_bytes) {
  // Requests are counted before they can be refused, so another tenant's may exceed the whole.
  request_bytes.set_guarantee(machine.limits.request_bytes->limit() / 8);
  for (const auto& device : machine.devices.all()) {
    devices[device.get()].memory.holder = AsHolder(tenant);
  }
}

void Allotment::Configure(const TenantSettings& settings) {
  const Quotas& quotas = settings.quotas;
  admin = settings.admin;
  sessions.set_limit(quotas.sessions);
  executables.set_limit(quotas.executables);
  queued_bytes.set_limit(quotas.queued_bytes);
  compiles.set_limit(quotas.compiles);
  source_bytes.set_limit(std::max(quotas.memory_bytes, largest_program_bytes_));
  for (auto& [device, usage] : devices) usage.memory.quota_bytes = quotas.memory_bytes;
}

}  // namespace tensord::server
