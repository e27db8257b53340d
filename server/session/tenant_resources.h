// What the sessions of one tenant share: its quotas, its counters and its named tensors.
#pragma once

#include <atomic>
#include <map>
#include <string>

#include "server/runtime/holdings.h"
#include "server/runtime/quota.h"
#include "server/runtime/usage.h"
#include "server/session/daemon_resources.h"
#include "server/session/name_store.h"
#include "server/session/tenant_settings.h"

namespace tensord::server {

// Thread-safe. It must outlive all work and memory of the tenant.
struct TenantResources {
  TenantResources(std::string name, std::string owner_id, const DaemonResources& daemon);

  void Configure(const TenantSettings& settings);
  // Notes that `holder` has a storage that a name or another session may have too.
  void NoteShared(const std::shared_ptr<Storage>& storage,
                  const std::shared_ptr<SessionHoldings>& holder);
  DeviceUsage& On(const backends::Device& device) { return devices.at(&device); }

  const std::string tenant;
  const std::string owner;  // Names it in the state folder.
  std::atomic<bool> admin = false;
  Quota sessions;
  Quota calls;  // In progress. It follows from the sessions that the tenant may have.
  Quota executables;
  Quota queued_bytes;
  Quota compiles;
  // Its parts of the DaemonLimits, as `sessions` is too.
  Quota handles;
  Quota request_bytes;
  Quota source_bytes;  // Also held to the memory quota, but with room for the largest program.
  Quota loaded_programs;
  Quota loaded_bytes;
  Quota shared_segments;
  std::map<const backends::Device*, DeviceUsage> devices;  // Has every device from the start.
  Traffic traffic;
  NameStore names;
  SharedHoldings shared;

 private:
  const int64_t largest_program_bytes_;
};

}  // namespace tensord::server
