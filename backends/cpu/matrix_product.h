// Products on the CPU: GemmStep, and the convolutions that are products of image patches.
#pragma once

#include <memory>

#include "backends/runtime/operation.h"
#include "core/plan/plan.h"

namespace tensord::backends {

// Null for a type that this CPU has no product of. The step must outlive the operation.
std::shared_ptr<Operation> PrepareCpuGemm(const GemmStep& step, int threads);

// For f32. Each group is a product of its own, so it suits groups of many output features.
std::shared_ptr<Operation> PreparePatchProduct(const ConvolutionStep& step, int threads);

}  // namespace tensord::backends
