#pragma once

#include <absl/container/flat_hash_map.h>

#include <vector>

#include "compiler/lowering/matrices.h"

namespace tensord::compiler {

// As [free, contracted]. The matrices of a batch follow each other along the second axis.
hlo::Op AsMatrix(hlo::Builder& b, hlo::Op value, const DotOperand& axes);

// Copies what weights are computed from into a computation, back to the arrays that are stored.
class WeightsOutliner {
 public:
  using Uses = absl::flat_hash_map<hlo::Op, int>;

  // With `widens`, 16-bit floats that nothing else sees are not rounded, but stay f32.
  WeightsOutliner(hlo::Module& module, const Uses& uses, bool widens)
      : b_(module, "weights"), uses_(uses), widens_(widens) {}

  hlo::Builder& b() { return b_; }
  const std::vector<hlo::Op>& operands() const { return operands_; }
  hlo::Op Parameter(hlo::Op array);
  // As [channels, depth].
  hlo::Op Weights(const DotOperand& weights);

 private:
  hlo::Op Copy(hlo::Op op, bool only_here);

  hlo::Builder b_;
  const Uses& uses_;
  bool widens_;
  std::vector<hlo::Op> operands_;
  absl::flat_hash_map<hlo::Op, hlo::Op> parameters_;
  absl::flat_hash_map<hlo::Op, hlo::Op> copies_;
};

}  // namespace tensord::compiler
