// Products of s8 and of bf16, on the CPUs that have instructions for them: VNNI, AVX-512 BF16 or
// AMX.
#pragma once

#include <memory>
#include <vector>

#include "backends/runtime/operation.h"
#include "core/plan/plan.h"

namespace tensord::backends {

// Those of the two types that this CPU multiplies.
std::vector<ElementType> NarrowProductTypes();

// Null unless the input's type is one of those, and the output's s32 or f32. The step must outlive
// the operation.
std::shared_ptr<Operation> PrepareNarrowProduct(const GemmStep& step, int threads);

}  // namespace tensord::backends
