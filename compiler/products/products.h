// Passes that give matrix products to tile kernels, with what is computed before and after them.
#pragma once

#include "compiler/pass.h"

namespace tensord::compiler {

// Makes a `weights-product` of each large dot whose weights are quantised or, on a GPU, meet only a
// few rows. What the weights are computed from moves into it.
absl::StatusOr<bool> FuseWeightsProducts(hlo::Module& module, const Job& job);

// Where such a product on a GPU has one row, what that is computed from moves into it too.
absl::StatusOr<bool> FuseRowPrologues(hlo::Module& module, const Job& job);

// Makes an `int8-product` of a large dot of s8 and the elementwise ops that follow it.
absl::StatusOr<bool> FuseInt8Products(hlo::Module& module, const Job& job);

}  // namespace tensord::compiler
