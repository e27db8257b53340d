#pragma once

#include <absl/status/statusor.h>

#include <memory>

#include "backends/cuda/cuda_driver.h"
#include "backends/gpu/deciding_graphs.h"

namespace tensord::backends {

// By the conditional nodes of CUDA's graphs. It fails on a driver before CUDA 12.8.
absl::StatusOr<std::unique_ptr<DecidingGraphs>> OpenConditionalNodes(CudaDriver& driver,
                                                                     const CudaProperties& gpu);

}  // namespace tensord::backends
