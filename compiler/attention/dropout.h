// Dropout multiplies each weight of a softmax by a factor that does not depend on the scores, and
// the weights' gradient by the same.
#pragma once

#include <absl/container/flat_hash_set.h>

#include <optional>
#include <vector>

#include "compiler/attention/elements.h"

namespace tensord::compiler::attention {

// A product, a quotient, or a select between the value and zero.
struct DropoutStep {
  hlo::Opcode opcode = hlo::Opcode::kMultiply;
  Element other;      // The factor, the divisor or the mask.
  bool keeps = true;  // The mask's value that keeps a weight.
};
using Dropout = std::vector<DropoutStep>;

// Steps back from `x` over all such ops that have one operand in `region`, and gives them.
Dropout TakeDropout(Element& x, const absl::flat_hash_set<hlo::Op>& region);
// The element from which these steps, in any order, make `x`.
std::optional<Element> BeforeDropout(Element x, Dropout steps);

}  // namespace tensord::compiler::attention
