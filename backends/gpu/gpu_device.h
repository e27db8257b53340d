#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <string>
#include <vector>

#include "backends/device.h"
#include "backends/gpu/driver.h"
#include "backends/registry.h"
#include "backends/runtime/kernel_library.h"

namespace tensord::backends {

// One GPU, as a vendor's back end has found it.
struct Gpu {
  std::string backend;
  int index = 0;
  std::string model;
  int64_t free_bytes = 0;
  Target target;
  std::shared_ptr<Driver> driver;
  std::unique_ptr<VendorLibraries> libraries;  // May be null.
  bool uses_graphs = true;
};

absl::StatusOr<std::unique_ptr<Device>> MakeGpuDevice(
    Gpu gpu, const BackendOptions& options, const std::vector<KernelLibraryFile>& kernel_libraries);

}  // namespace tensord::backends
