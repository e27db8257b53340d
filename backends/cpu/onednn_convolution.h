#pragma once

#include <memory>

#include "backends/runtime/operation.h"
#include "core/plan/plan.h"

namespace tensord::backends {

// For f32. Null if oneDNN has no kernel of its own for the step, only reference loops or products.
std::shared_ptr<Operation> PrepareOneDnnConvolution(const ConvolutionStep& step, int threads);

}  // namespace tensord::backends
