// Rewrites what XLA takes loosely into what the verifier takes.
#pragma once

#include "hlo/ir/module.h"

namespace tensord::hlo {

// The module need not be verified, and what is not understood stays as it is.
// - A custom call that only marks a sharding or a placement becomes a copy, and TopK becomes topk.
// - A reduction in another precision than its operands or its result gets explicit conversions.
// - A dot's algorithm becomes conversions of its operands, or a precision.
void Normalize(Module& module);

}  // namespace tensord::hlo
