// Recognises a softmax and its gradient by what they compute, however they are spelled.
//
// The probe evaluates an instruction on one made-up row of three logits. It knows only arithmetic,
// exp, log and reductions along the row, and no constant but 0, 1, 2 and infinity, with either
// sign. Two such formulas that agree on arbitrary numbers are the same function.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <array>
#include <optional>

#include "compiler/attention/dropout.h"

namespace tensord::compiler::attention {

class SoftmaxProbe {
 public:
  // The softmax runs along `key`.
  SoftmaxProbe(hlo::Op scores, const Element& logits, Expr key, Dropout dropout = {});

  // Whether `x` is P = softmax(logits).
  bool IsWeights(const Element& x);
  // Whether it is P after the dropout.
  bool IsKeptWeights(const Element& x);
  // Whether `x` is P (dP - sum(P dP)), where dP is some dot after the dropout.
  bool IsGradientOfLogits(const Element& x);
  // That dot, once the answer has been yes.
  const Element& weights_gradient() const { return weights_gradient_; }

 private:
  using Row = std::array<double, 3>;

  std::optional<Row> Evaluate(const Element& x);
  std::optional<Row> Compute(const Element& x);
  std::optional<Row> Reduce(const Element& x);
  bool Gives(const Element& x, const Row& expected);

  hlo::Op scores_;
  Element logits_;
  Expr key_;
  Dropout dropout_;
  Element weights_gradient_;
  absl::flat_hash_map<Element, std::optional<Row>> known_;
};

}  // namespace tensord::compiler::attention
