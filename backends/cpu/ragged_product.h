#pragma once

#include <memory>

#include "backends/runtime/operation.h"
#include "core/plan/plan.h"

namespace tensord::backends {

// Null for any type but f32. The step must outlive the operation.
std::shared_ptr<Operation> PrepareRaggedProduct(const RaggedGemmStep& step, int threads);

}  // namespace tensord::backends
