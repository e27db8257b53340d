// Checks every shape and attribute, so that no later stage has to.
#pragma once

#include <absl/status/status.h>

#include "core/plan/limits.h"
#include "hlo/ir/module.h"

namespace tensord::hlo {

// INVALID_ARGUMENT names the instruction, its line and column if known, and the cause. It ignores
// computations that the entry does not reach. In a verified module calls do not recurse, and no
// size, padding, stride or dilation makes index arithmetic overflow 2^61.
absl::Status Verify(const Module& module, const ProgramLimits& limits = {});

}  // namespace tensord::hlo
