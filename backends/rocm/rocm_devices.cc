#include "backends/rocm/rocm_devices.h"

#include <absl/strings/str_cat.h>

#include <utility>

#include "backends/gpu/gpu_device.h"
#include "backends/rocm/hip_driver.h"
#include "core/base/status_macros.h"

namespace tensord::backends {
namespace {

constexpr int kFirstHipWithGraphs = 60'000'000;  // ROCm 5 has them only as a beta.

absl::StatusOr<Gpu> DescribeRocmGpu(int index) {
  TD_ASSIGN_OR_RETURN(const HipProperties properties, HipDriver::Describe(index));
  TD_ASSIGN_OR_RETURN(Target target, TargetNamed(properties.architecture));
  target.compute_units = properties.compute_units;
  target.versions = absl::StrCat("HIP ", properties.runtime_version);
  return Gpu{.index = index,
             .model = properties.model.empty() ? properties.architecture : properties.model,
             .target = target,
             .uses_graphs = properties.runtime_version >= kFirstHipWithGraphs};
}

absl::Status OpenRocmGpu(Gpu& gpu) {
  TD_ASSIGN_OR_RETURN(const std::shared_ptr<HipDriver> driver, HipDriver::Open(gpu.index));
  gpu.driver = driver;
  TD_ASSIGN_OR_RETURN(gpu.free_bytes, driver->FreeBytes());
  return absl::OkStatus();
}

constexpr GpuVendor kAmd = {"rocm", HipDriver::CountGpus, DescribeRocmGpu, OpenRocmGpu};

}  // namespace

absl::Status ProbeRocm() { return ProbeGpus(kAmd); }

absl::StatusOr<std::vector<std::unique_ptr<Device>>> OpenRocmDevices(
    const BackendOptions& options, const std::vector<KernelLibraryFile>& libraries,
    std::vector<DeviceFault>& faults) {
  return OpenGpus(kAmd, options, libraries, faults);
}

}  // namespace tensord::backends
