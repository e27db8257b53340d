// Sees through the many ways to write a triangular mask.
#pragma once

#include <optional>

#include "compiler/index/index_map.h"
#include "hlo/builder/builder.h"

namespace tensord::compiler {

struct MaskValues {
  double visible;
  double hidden;
};

// The values of `mask` at `index` where distance >= 0 and where it is less, if it is made of iotas
// and constants, and has just one value on each side.
std::optional<MaskValues> EvaluateMask(hlo::Op mask, const Index& index, Expr distance);

}  // namespace tensord::compiler
