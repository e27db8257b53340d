#include "server/allotment.h"

#include <utility>

namespace tensord::server {
namespace {

std::string AsHolder(const std::string& tenant) { return "tenant '" + tenant + "'"; }

}  // namespace

Allotment::Allotment(std::string name, const Machine& machine)
    : tenant(std::move(name)),
      sessions(AsHolder(tenant), "sessions"),
      calls(AsHolder(tenant), "open calls"),
      executables(AsHolder(tenant), "executables"),
      queued_bytes(AsHolder(tenant), "queued_bytes"),
      compiles(AsHolder(tenant), "compiles"),
      names(machine.options.max_handles) {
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
  for (auto& [device, usage] : devices) usage.memory.quota_bytes = quotas.memory_bytes;
}

}  // namespace tensord::server
