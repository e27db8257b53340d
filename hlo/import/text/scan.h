// The op `scan`, which JAX writes for a cumulative sum on a GPU.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>

#include "hlo/builder/builder.h"

namespace tensord::hlo {

// Appends what computes `written` along this axis, as a reduce-window. Only running sums and
// products of one array are supported.
absl::StatusOr<Op> BuildScan(const Instruction& written, int64_t axis, bool reversed,
                             Module& module, Computation& computation);

}  // namespace tensord::hlo
