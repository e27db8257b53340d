// Finds the products of a mixture of experts, such as JAX's ragged_dot and its gradients.
//
// They arrive as dense dots. An operand x[rows, ...] is repeated for each group, and is zero
// outside the group's rows:
//
//   select(starts[g] <= row && row < ends[g], x[row, ...], 0)
//
// A dot that sums this over the groups multiplies each row by its group's matrix. One that sums it
// over the rows, with the groups as its batch, gives the gradient of those matrices.
#pragma once

#include <optional>

#include "hlo/builder/builder.h"

namespace tensord::compiler {

struct RaggedProduct {
  hlo::Op dot = nullptr;
  bool over_rows = true;        // Each row has its group's matrix. Otherwise the rows are summed.
  bool rows_are_right = false;  // The grouped rows are the dot's second operand.
  hlo::Op starts = nullptr;     // Integers [groups].
  hlo::Op ends = nullptr;
};

std::optional<RaggedProduct> MatchRaggedProduct(hlo::Op op);

// The operands without their masks.
struct RaggedFactors {
  hlo::Op left;    // [m, k].
  hlo::Op right;   // Over rows [groups, k, n], and otherwise [k, n].
  hlo::Op starts;  // s32[groups].
  hlo::Op ends;
};

// The dot's operands are converted to these types, and padded to `multiple` but along the ragged
// axis.
RaggedFactors AsRaggedFactors(hlo::Builder& b, const RaggedProduct& match, ElementType left_type,
                              ElementType right_type, int64_t multiple);

// Takes their product, [m, n] over rows and otherwise [groups, m, n], to the dot's own shape.
hlo::Op AsResultOf(hlo::Builder& b, const RaggedProduct& match, hlo::Op product);

}  // namespace tensord::compiler
