// Utilisation, power and temperature of NVIDIA's GPUs.
#pragma once

#include "server/telemetry/metrics.h"

namespace tensord::server {

// Only what NVML gives: nothing without that library, and no reading that it refuses.
MetricFamilies CollectGpuMetrics();

}  // namespace tensord::server
