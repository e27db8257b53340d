#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <vector>

#include "core/plan.h"

namespace tensord::compiler {

// Takes steps whose scratch slices each name a buffer by its index in `sizes`, and gives the
// buffers places in one arena, where those that are never in use at once may overlap. Gives its
// size.
absl::StatusOr<int64_t> PlaceInArena(Steps& steps, const std::vector<int64_t>& sizes);

}  // namespace tensord::compiler
