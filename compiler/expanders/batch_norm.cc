#include "compiler/expanders/arrays.h"
#include "compiler/expanders/rare_ops.h"

namespace tensord::compiler::expanders {
namespace {

// Moves between an instruction's whole arrays and its vectors of one value for each feature.
class BatchNorm {
 public:
  BatchNorm(Builder& b, Op norm) : b_(&b), norm_(norm), spec_(norm->get<hlo::BatchNormSpec>()) {}

  Expr Operand(int64_t index) const { return Widen({b_, norm_->operand(index)}); }

  Expr Spread(Expr features) const {
    return Broadcast(features, norm_->operand(0)->dims(), {spec_.feature_index});
  }

  Expr Sum(Expr x) const {
    return Reduce(x, OtherAxes(x.rank(), {spec_.feature_index}), Opcode::kAdd, 0);
  }

  // Makes a Sum a mean.
  Expr PerElement(Expr sum) const {
    return sum / (norm_->operand(0)->shape.element_count() / std::max<int64_t>(sum.count(), 1));
  }

  Expr InverseDeviation(Expr variance) const {
    return Unary(Opcode::kRsqrt, variance + double{spec_.epsilon});
  }

  Expr Normalize(Expr centered, Expr variance) const {
    return centered * Spread(Operand(1) * InverseDeviation(variance)) + Spread(Operand(2));
  }

  Op Finish(Exprs results) const {
    for (Expr& result : results) result = Convert(result, norm_->operand(0)->type());
    return ShapedLike(norm_, results);
  }

 private:
  Builder* b_;
  Op norm_;
  hlo::BatchNormSpec spec_;
};

}  // namespace

// Operands: x, scale, offset, mean, variance.
Op ExpandBatchNormInference(Builder& b, Op norm) {
  const BatchNorm n(b, norm);
  return n.Finish({n.Normalize(n.Operand(0) - n.Spread(n.Operand(3)), n.Operand(4))});
}

// Operands: x, scale, offset.
Op ExpandBatchNormTraining(Builder& b, Op norm) {
  const BatchNorm n(b, norm);
  const Expr x = n.Operand(0);
  const Expr mean = n.PerElement(n.Sum(x));
  const Expr centered = x - n.Spread(mean);
  const Expr variance = n.PerElement(n.Sum(centered * centered));
  return n.Finish({n.Normalize(centered, variance), mean, variance});
}

// Operands: x, scale, mean, variance, the output's gradient.
Op ExpandBatchNormGrad(Builder& b, Op norm) {
  const BatchNorm n(b, norm);
  const Expr gradient = n.Operand(4);
  const Expr inverse = n.InverseDeviation(n.Operand(3));
  const Expr normalized = (n.Operand(0) - n.Spread(n.Operand(2))) * n.Spread(inverse);
  const Expr of_offset = n.Sum(gradient);
  const Expr of_scale = n.Sum(gradient * normalized);
  const Expr projected =
      gradient - n.Spread(n.PerElement(of_offset)) - normalized * n.Spread(n.PerElement(of_scale));
  return n.Finish({projected * n.Spread(n.Operand(1) * inverse), of_scale, of_offset});
}

}  // namespace tensord::compiler::expanders
