#pragma once

#include <absl/container/flat_hash_set.h>

#include "hlo/builder/builder.h"

namespace tensord::compiler::attention {

// Whether a second copy of the ops must give the very same bits.
enum class Rounding : uint8_t { kSame, kAny };

// If `op` is a large array that a few cheap ops spread out from much smaller ones, as a mask is:
// those ops, `op` among them. Otherwise nothing.
absl::flat_hash_set<hlo::Op> SpreadingOps(hlo::Op op, Rounding rounding);

}  // namespace tensord::compiler::attention
