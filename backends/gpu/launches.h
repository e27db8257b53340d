// The operations that put one step on a GPU's stream.
#pragma once

#include <memory>
#include <vector>

#include "backends/gpu/driver.h"
#include "backends/gpu/library_pieces.h"
#include "backends/runtime/lowering.h"
#include "core/plan/target.h"

namespace tensord::backends {

// What even the smallest launch costs the GPU.
inline constexpr double kLaunchNanoseconds = 2000;

struct GpuResources {
  Driver& driver;
  const Target& target;
};

MaybeOperation PrepareGpuKernel(const KernelStep& step, const Kernel& kernel,
                                OpaqueFunction* function, bool may_start_early,
                                const GpuResources& gpu);
MaybeOperation PrepareGpuCustomKernel(const CustomKernelStep& step, OpaqueFunction* function,
                                      const GpuResources& gpu);
MaybeOperation PrepareGpuCopy(const CopyStep& step, const GpuResources& gpu);
// The plans are for the pieces' two models.
MaybeOperation PrepareLibraryCall(const LibraryPieces& pieces, std::shared_ptr<LibraryPlan> plan,
                                  std::shared_ptr<LibraryPlan> last_plan);

}  // namespace tensord::backends
