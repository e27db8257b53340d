// The reference meaning of every op: plain and slow. It folds constants and is the tests' oracle.
#pragma once

#include <absl/status/statusor.h>

#include <vector>

#include "hlo/ir/module.h"
#include "tensord/literal.h"

namespace tensord::hlo {

// Takes the leaves of the parameters, in any layout, and gives the root's, row-major. The
// computation must be verified.
absl::StatusOr<std::vector<Literal>> Interpret(const Computation& computation,
                                               const std::vector<Literal>& arguments);

// The same for one instruction, given the leaves of its operands.
absl::StatusOr<std::vector<Literal>> Interpret(const Instruction& instruction,
                                               const std::vector<Literal>& operands);

}  // namespace tensord::hlo
