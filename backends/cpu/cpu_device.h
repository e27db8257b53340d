#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <vector>

#include "backends/device.h"
#include "backends/options.h"
#include "backends/runtime/kernel_library.h"

namespace tensord::backends {

// The libraries are all shared objects.
absl::StatusOr<std::vector<std::unique_ptr<Device>>> OpenCpuDevices(
    const BackendOptions& options, const std::vector<KernelLibraryFile>& libraries);

}  // namespace tensord::backends
