// The simplifier's rules, by family. Each gives an instruction's replacement, or null.
#pragma once

#include "hlo/builder/builder.h"

namespace tensord::compiler {

// Later stages rely on these: no empty array is computed or read, no op on scalars reindexes, and
// no concatenation is very wide.
hlo::Op ApplyRequiredRules(hlo::Builder& b, hlo::Op op);
// Chains of broadcasts, reshapes, transposes and slices.
hlo::Op ApplyMovementRules(hlo::Builder& b, hlo::Op op);
// None changes a NaN, an infinity or the sign of a zero.
hlo::Op ApplyArithmeticRules(hlo::Builder& b, hlo::Op op);
// Dynamic indices that turn out to be known.
hlo::Op ApplyIndexingRules(hlo::Builder& b, hlo::Op op);

}  // namespace tensord::compiler
