// Sorting by keys, which sort and topk share.
#pragma once

#include "compiler/expanders/expr.h"

namespace tensord::compiler::expanders {

// A u32 or u64 whose order is that of the real array `x`. Without `total_order` the two zeros are
// equal, and NaNs go to the ends.
Expr OrderedBits(Expr x, bool total_order);

// u64 values that order a u32 array by value, then by position along the last axis.
Expr WithPositions(Expr key);
// The positions in such values.
Expr PositionsOf(Expr packed);

// The positions that sort the last axis stably by OrderedBits keys, most significant first.
Expr StableOrder(const Exprs& keys);

}  // namespace tensord::compiler::expanders
