// Brings all sessions to rest and saves them, for the next daemon to take up.
#pragma once

#include <chrono>
#include <functional>
#include <vector>

#include "server/store/state_folder.h"
#include "server/tenancy/tenant.h"

namespace tensord::server {

struct SaveTimes {
  // How long to wait for plain RPCs, and for executions that the next daemon can start again.
  std::chrono::milliseconds drain;
  // For everything. Executions that cannot start again get up to half of it.
  std::chrono::milliseconds all;
};

// No session may begin or wake meanwhile. `stop_serving` is called once no execution needs its
// client any more. Sessions are saved one by one, the smallest first. Afterwards they can only be
// ended.
void SaveSessions(const std::vector<Tenant*>& tenants, StateFolder& folder, const SaveTimes& times,
                  const std::function<void()>& stop_serving);

}  // namespace tensord::server
