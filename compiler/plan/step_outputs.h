#pragma once

#include <optional>
#include <vector>

#include "compiler/codegen/codegen.h"
#include "core/plan/plan.h"

namespace tensord::compiler {

// What a fused kernel, a copy or a library's step writes; nothing for other steps. It writes all of
// each slice, unless it also has that slice as an input.
std::optional<std::vector<Slice>> OutputsOf(const Step& step,
                                            const std::vector<KernelSource>& kernels);

}  // namespace tensord::compiler
