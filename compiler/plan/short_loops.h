// On a CPU, a loop of a few numbers would spend its time between its steps.
#pragma once

#include <vector>

#include "compiler/codegen/codegen.h"
#include "compiler/plan/resources.h"

namespace tensord::compiler {

// Gives each loop whose steps are all short a kernel that makes many passes. Returns the kernels
// that `steps` then refer to. Scratch buffers must not have been placed yet.
std::vector<KernelSource> JoinShortLoops(Steps& steps, const Target& target, Resources& resources);

}  // namespace tensord::compiler
