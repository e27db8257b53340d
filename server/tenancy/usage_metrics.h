// The metrics that are read off devices and tenants when someone asks for them.
#pragma once

#include <vector>

#include "server/runtime/devices.h"
#include "server/telemetry/metrics.h"
#include "server/tenancy/tenant.h"

namespace tensord::server {

MetricFamilies CollectUsage(const DaemonResources& daemon, const std::vector<Tenant*>& tenants);

}  // namespace tensord::server
