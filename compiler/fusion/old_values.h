// An update can overwrite its array only after the last read of the old values. Otherwise it has to
// start with a copy, and a loop of small updates costs a pass over the array for each.
#pragma once

#include <absl/container/flat_hash_map.h>

#include "hlo/ir/module.h"

namespace tensord::compiler {

// For each instruction that makes a small result out of an array that is updated in place: the
// scatter, dynamic-update-slice, loop or conditional that updates it.
using OldValueReads = absl::flat_hash_map<const hlo::Instruction*, const hlo::Instruction*>;

// False for a parameter that is not donated, which an update has to copy in any case.
bool MayBeOverwritten(const hlo::Module& module, const hlo::Instruction& array);

// Moves those instructions ahead of their updates where that is possible, and gives all that are.
OldValueReads ReadOldValuesFirst(const hlo::Module& module, hlo::Computation& computation);

}  // namespace tensord::compiler
