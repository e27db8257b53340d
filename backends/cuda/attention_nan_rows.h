// Where all of a query's scores are minus infinity, softmax is NaN. cuDNN takes such a row for one
// that a mask hides, and writes zeros. A small kernel after it puts the NaN back.
#pragma once

#include <string>

#include "backends/gpu/driver.h"
#include "core/plan/plan.h"

namespace tensord::backends {

// Follows each of the step's plans with that kernel. None, if the kernel cannot be loaded.
LibraryPlans WithNanRowsRestored(const LibraryPlans& plans, const AttentionStep& step,
                                 Driver& driver);

// The kernel's PTX, for a step in f16 or bf16.
std::string NanRowsKernel(const AttentionStep& step);

}  // namespace tensord::backends
