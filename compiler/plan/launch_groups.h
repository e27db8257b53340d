// On a GPU, a small kernel takes less time than its launch.
#pragma once

#include <vector>

#include "compiler/codegen/codegen.h"
#include "core/plan/plan.h"

namespace tensord::compiler {

// Joins small kernels that do not depend on each other into one launch, and gives the kernels that
// the steps then refer to. Scratch buffers must not have been placed yet.
std::vector<KernelSource> GroupLaunches(Steps& steps, const std::vector<KernelSource>& kernels);

}  // namespace tensord::compiler
