#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <vector>

#include "compiler/codegen/codegen.h"
#include "core/plan/plan.h"

namespace tensord::compiler {

// Takes steps whose scratch slices each name a buffer by its index in `sizes`, and gives the
// buffers places in one arena, where those that are never in use at once may overlap. Gives its
// size. A buffer may also go into a result's memory, at a time when that holds nothing of use.
absl::StatusOr<int64_t> PlaceInArena(Steps& steps, const std::vector<int64_t>& sizes,
                                     const std::vector<KernelSource>& kernels);

}  // namespace tensord::compiler
