#include "backends/rocm/rocm_devices.h"

#include <absl/strings/str_cat.h>

#include <utility>

#include "backends/gpu/gpu_device.h"
#include "backends/rocm/hip_driver.h"
#include "core/status_macros.h"

namespace tensord::backends {
namespace {

constexpr int kFirstHipWithGraphs = 60'000'000;  // ROCm 5 has them only as a beta.

// Leaves out those that LLVM has no code generator for.
absl::StatusOr<std::vector<Gpu>> FindRocmGpus() {
  TD_ASSIGN_OR_RETURN(const int count, HipDriver::CountGpus());
  std::vector<Gpu> gpus;
  absl::Status refusal;
  for (int index = 0; index < count; ++index) {
    TD_ASSIGN_OR_RETURN(const HipProperties properties, HipDriver::Describe(index));
    absl::StatusOr<Target> target = TargetNamed(properties.architecture);
    refusal.Update(target.status());
    if (!target.ok()) continue;
    target->compute_units = properties.compute_units;
    target->versions = absl::StrCat("HIP ", properties.runtime_version);
    gpus.push_back({.backend = "rocm",
                    .index = index,
                    .model = properties.model.empty() ? properties.architecture : properties.model,
                    .target = *target,
                    .uses_graphs = properties.runtime_version >= kFirstHipWithGraphs});
  }
  if (gpus.empty()) return refusal;
  return gpus;
}

}  // namespace

absl::Status ProbeRocm() { return FindRocmGpus().status(); }

absl::StatusOr<std::vector<std::unique_ptr<Device>>> OpenRocmDevices(
    const BackendOptions& options, const std::vector<KernelLibraryFile>& libraries) {
  TD_ASSIGN_OR_RETURN(std::vector<Gpu> gpus, FindRocmGpus());
  std::vector<std::unique_ptr<Device>> devices;
  for (Gpu& gpu : gpus) {
    TD_ASSIGN_OR_RETURN(const std::shared_ptr<HipDriver> driver, HipDriver::Open(gpu.index));
    gpu.driver = driver;
    TD_ASSIGN_OR_RETURN(gpu.free_bytes, driver->FreeBytes());
    TD_ASSIGN_OR_RETURN(devices.emplace_back(), MakeGpuDevice(std::move(gpu), options, libraries));
  }
  return devices;
}

}  // namespace tensord::backends
