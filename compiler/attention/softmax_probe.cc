#include "compiler/attention/softmax_probe.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "compiler/index/dims.h"
#include "compiler/index/op_facts.h"

namespace tensord::compiler::attention {
namespace {

using hlo::Opcode;
using Row = std::array<double, 3>;

constexpr Row kLogits = {0.3719, 1.1307, -0.8243};
constexpr Row kWeightsGradient = {-0.6421, 0.2957, 1.7713};
constexpr double kTolerance = 1e-12;
constexpr size_t kMaxEvaluated = 400;

Row Filled(double value) { return {value, value, value}; }

Row Softmax() {
  Row weights;
  std::ranges::transform(kLogits, weights.begin(), [](double x) { return std::exp(x); });
  const double sum = std::accumulate(weights.begin(), weights.end(), 0.0);
  for (double& weight : weights) weight /= sum;
  return weights;
}

std::optional<double> Apply(const hlo::Instruction& op, double a, double b) {
  switch (op.opcode) {
      // clang-format off
    case Opcode::kAdd:      return a + b;
    case Opcode::kSubtract: return a - b;
    case Opcode::kMultiply: return a * b;
    case Opcode::kDivide:   return a / b;
    case Opcode::kNegate:   return -a;
    case Opcode::kExp:      return std::exp(a);
    case Opcode::kLog:      return std::log(a);
    // clang-format on
    case Opcode::kConvert:
      if (ChangesPrecision(op) || op.operand(0)->type() == ElementType::kPred) return a;
      return std::nullopt;
    case Opcode::kCompare:  // The gradient of a maximum asks which logit it was.
      if (op.get<hlo::Comparison>().direction == hlo::Direction::kEq) return a == b ? 1 : 0;
      return std::nullopt;
    default:
      return std::nullopt;
  }
}

}  // namespace

SoftmaxProbe::SoftmaxProbe(hlo::Op scores, const Element& logits, Expr key, Dropout dropout)
    : scores_(scores), logits_(logits), key_(key), dropout_(std::move(dropout)) {}

bool SoftmaxProbe::IsWeights(const Element& x) { return Gives(x, Softmax()); }

bool SoftmaxProbe::IsKeptWeights(const Element& x) {
  const std::optional<Element> weights = BeforeDropout(x, dropout_);
  return weights && IsWeights(*weights);
}

bool SoftmaxProbe::IsGradientOfLogits(const Element& x) {
  Row row = Softmax();
  const double mean = std::inner_product(row.begin(), row.end(), kWeightsGradient.begin(), 0.0);
  for (size_t i = 0; i < row.size(); ++i) row[i] *= kWeightsGradient[i] - mean;
  return Gives(x, row);
}

bool SoftmaxProbe::Gives(const Element& x, const Row& expected) {
  const std::optional<Row> row = Evaluate(x);
  return row && std::ranges::equal(*row, expected, [](double a, double b) {
           return std::abs(a - b) <= kTolerance;
         });
}

std::optional<Row> SoftmaxProbe::Evaluate(const Element& x) {
  const auto [entry, is_new] = known_.try_emplace(x);
  if (!is_new || known_.size() > kMaxEvaluated) return entry->second;
  const std::optional<Row> row = Compute(x);
  return known_[x] = row;
}

std::optional<Row> SoftmaxProbe::Compute(const Element& x) {
  const hlo::Instruction& op = *x.op;
  if (x == logits_) return kLogits;
  if (const std::optional<double> number = FloatSplat(op)) {
    const double size = std::abs(*number);
    if (size == 0 || size == 1 || size == 2 || std::isinf(size)) return Filled(*number);
    return std::nullopt;
  }
  if (const auto dot = BeforeDropout(x, dropout_); dot && dot->op->opcode == Opcode::kDot) {
    if (weights_gradient_.op == nullptr && dot->op != scores_ &&
        ElementCount(*dot->op) == ElementCount(*logits_.op) && IsDense(*dot)) {
      weights_gradient_ = *dot;
    }
    return dot == weights_gradient_ ? std::optional(kWeightsGradient) : std::nullopt;
  }
  if (Rearranges(op) || op.opcode == Opcode::kBroadcast) return Evaluate(OperandOf(x));
  if (op.opcode == Opcode::kReduce) return Reduce(x);
  if (!Has(op.opcode, hlo::kElementwise) || !Apply(op, 1, 1)) return std::nullopt;
  std::optional<Row> a = Evaluate(OperandOf(x));
  const std::optional<Row> b = a ? Evaluate(OperandOf(x, std::ssize(op.operands) - 1)) : a;
  if (!b) return std::nullopt;
  for (size_t i = 0; i < a->size(); ++i) (*a)[i] = *Apply(op, (*a)[i], (*b)[i]);
  return a;
}

std::optional<Row> SoftmaxProbe::Reduce(const Element& x) {
  const hlo::Instruction& op = *x.op;
  const Dims sizes = ReducedDims(op);
  const std::optional<Opcode> combiner = SimpleCombiner(*op.called[0]);
  const double identity = combiner == Opcode::kAdd ? 0 : -std::numeric_limits<double>::infinity();
  if ((combiner != Opcode::kAdd && combiner != Opcode::kMaximum) ||
      FloatSplat(*op.operand(1)) != identity || Product(sizes) != SizeOf(key_)) {
    return std::nullopt;
  }
  const Index at = ReducedOperand(op, x.index(), Delinearize(key_, sizes));
  const std::optional<Row> row = Evaluate(Element::At(op.operand(0), at, key_.pool()));
  if (!row) return std::nullopt;
  return Filled(combiner == Opcode::kAdd ? std::accumulate(row->begin(), row->end(), 0.0)
                                         : std::ranges::max(*row));
}

}  // namespace tensord::compiler::attention
