#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <vector>

#include "backends/device.h"
#include "backends/options.h"
#include "backends/runtime/kernel_library.h"

namespace tensord::backends {

// These are ProbeGpus and OpenGpus of backends/gpu/gpu_device.h.
absl::Status ProbeRocm();

absl::StatusOr<std::vector<std::unique_ptr<Device>>> OpenRocmDevices(
    const BackendOptions& options, const std::vector<KernelLibraryFile>& libraries,
    std::vector<DeviceFault>& faults);

}  // namespace tensord::backends
