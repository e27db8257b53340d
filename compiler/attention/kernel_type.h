#pragma once

#include <absl/status/statusor.h>

#include "compiler/attention/match.h"
#include "compiler/job.h"

namespace tensord::compiler::attention {

// The type in which the target's kernels read Q, K, V and dO. If they cannot take the match, the
// error tells the user why, or is NOT_FOUND where plain products are as good.
absl::StatusOr<ElementType> KernelType(const Match& match, bool has_gradient, const Job& job);

}  // namespace tensord::compiler::attention
