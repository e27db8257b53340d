// Passes that give matrix products to tile kernels, with what is computed before and after them.
#pragma once

#include "compiler/pass.h"

namespace tensord::compiler {

// Makes a `weights-product` of each large dot whose weights are quantised or, on a GPU, meet only a
// few rows. What the weights are computed from moves into it.
absl::StatusOr<bool> FuseWeightsProducts(hlo::Module& module, const Job& job);

// Whether `dot` would need no copy of its operand `weights`, if those were quantised.
bool TakesQuantisedWeights(hlo::Op dot, hlo::Op weights, const Job& job);
// Weights that are dequantised ahead of a loop or a branch are dequantised where they are used.
absl::StatusOr<bool> MoveWeightsInwards(hlo::Module& module, const Job& job);

// Where such a product on a GPU has one row, what that is computed from moves into it too.
absl::StatusOr<bool> FuseRowPrologues(hlo::Module& module, const Job& job);

// Makes an `int8-product` of a large dot of s8 and the elementwise ops that follow it.
absl::StatusOr<bool> FuseInt8Products(hlo::Module& module, const Job& job);

// On a GPU, makes a `reduced-product` of a shallow dot whose results only go into a reduction, as
// distances do into an argmin.
absl::StatusOr<bool> FuseReducedProducts(hlo::Module& module, const Job& job);

}  // namespace tensord::compiler
