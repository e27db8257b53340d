// The operations that put one step on a GPU's stream.
#pragma once

#include <memory>

#include "backends/gpu/driver.h"
#include "backends/runtime/lowering.h"

namespace tensord::backends {

// What even the smallest launch costs the GPU.
inline constexpr double kLaunchNanoseconds = 2000;

struct GpuResources {
  Driver& driver;
  int64_t compute_units;
};

MaybeOperation PrepareGpuKernel(const KernelStep& step, const Kernel& kernel,
                                OpaqueFunction* function, const GpuResources& gpu);
MaybeOperation PrepareGpuCustomKernel(const CustomKernelStep& step, OpaqueFunction* function,
                                      const GpuResources& gpu);
MaybeOperation PrepareGpuCopy(const CopyStep& step, const GpuResources& gpu);
MaybeOperation PrepareLibraryCall(const Step& step, std::shared_ptr<LibraryPlan> plan,
                                  const GpuResources& gpu);

}  // namespace tensord::backends
