// Ops of recent XLA and StableHLO that the readers write as several of ours: exp2, log2 and fma.
#pragma once

#include <string_view>
#include <vector>

#include "hlo/builder.h"

namespace tensord::hlo {

bool IsComposedOp(std::string_view name);

// Requires IsComposedOp(name). Wrong operands are the builder's error.
Op MakeComposed(Builder& b, std::string_view name, const std::vector<Op>& operands);

}  // namespace tensord::hlo
