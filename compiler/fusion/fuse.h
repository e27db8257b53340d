#pragma once

#include "compiler/pass.h"

namespace tensord::compiler {

// Moves every generated op into a fusion, which becomes one kernel. What remains beside them is
// parameters, constants, tuples, aliases, control flow and calls, in the order in which they run.
absl::StatusOr<bool> Fuse(hlo::Module& module, const Job& job);

}  // namespace tensord::compiler
