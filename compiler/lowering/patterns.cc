#include "compiler/lowering/patterns.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <ranges>

#include "compiler/index/dims.h"
#include "compiler/index/op_facts.h"
#include "compiler/lowering/matrices.h"

namespace tensord::compiler {
namespace {

using hlo::Op;
using hlo::Opcode;

// Small matchers. Each takes null, and gives null if it does not match.
class Matcher {
 public:
  explicit Matcher(UsedAtMost used_at_most) : used_at_most_(used_at_most) {}

  Op Used(Op op, int uses = 1) const { return op && used_at_most_(op, uses) ? op : nullptr; }

  static Op Operand(Op op, Opcode opcode, int64_t index = 0) {
    return op && op->opcode == opcode ? op->operand(index) : nullptr;
  }

  // The operand of a commutative op beside the one that `matches`.
  static Op Beside(Op op, Opcode opcode, absl::FunctionRef<bool(Op)> matches) {
    if (op == nullptr || op->opcode != opcode) return nullptr;
    return matches(op->operand(1))   ? op->operand(0)
           : matches(op->operand(0)) ? op->operand(1)
                                     : nullptr;
  }

  static Op Beside(Op op, Opcode opcode, Op other) {
    return Beside(op, opcode, [&](Op x) { return x == other; });
  }

  // The constant is `value`, rounded to the op's type.
  static Op BesideConstant(Op op, Opcode opcode, double value) {
    return Beside(op, opcode, [&](Op x) {
      const double tolerance = ByteWidth(x->type()) == 2 ? 0x1p-8 : 0x1p-20;
      return std::abs(FloatSplat(*x).value_or(value + 1) - value) <= tolerance * value;
    });
  }

  // x * 0.5 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 x^3))), as JAX writes it.
  Op GeluInput(Op op) const {
    if (op->opcode != Opcode::kMultiply) return nullptr;
    for (const int side : {0, 1}) {
      Op x = op->operand(side);
      Op sum = Used(BesideConstant(Used(op->operand(1 - side)), Opcode::kMultiply, 0.5));
      Op scaled = Used(Operand(Used(BesideConstant(sum, Opcode::kAdd, 1)), Opcode::kTanh));
      Op inner = Used(BesideConstant(scaled, Opcode::kMultiply, 0.7978845608));
      Op cube =
          Used(BesideConstant(Used(Beside(inner, Opcode::kAdd, x)), Opcode::kMultiply, 0.044715));
      Op square = Used(Beside(cube, Opcode::kMultiply, x));
      if (Beside(square, Opcode::kMultiply, x) == x) return Used(x, 5);
    }
    return nullptr;
  }

  Op BehindReshapes(Op op) const {
    while (op && op->opcode == Opcode::kReshape) op = Used(op->operand(0));
    return op;
  }

  // product + bias, or the product alone.
  bool MatchBiased(Op op, FusedProduct& match) const {
    op = BehindReshapes(op);
    Op unbiased = Beside(op, Opcode::kAdd, [](Op x) {
      return x->opcode == Opcode::kBroadcast && x->dimensions() == Dims{x->rank() - 1};
    });
    match.bias = unbiased ? Beside(op, Opcode::kAdd, unbiased)->operand(0) : nullptr;
    match.product = unbiased ? BehindReshapes(Used(unbiased)) : op;
    return match.product &&
           (match.product->opcode == Opcode::kDot || match.product->opcode == Opcode::kConvolution);
  }

  // x, if `op` is broadcast(reduce(x)) along the minor axis with this combiner.
  Op RowReduced(Op op, Opcode combiner, double identity) const {
    Op reduce = Used(Operand(Used(op), Opcode::kBroadcast));
    if (Operand(reduce, Opcode::kReshape)) reduce = Used(reduce->operand(0));
    const bool matches = reduce && reduce->opcode == Opcode::kReduce &&
                         reduce->operand(0)->dims() == op->dims() &&
                         reduce->dimensions() == Dims{op->rank() - 1} &&
                         op->dimensions() == RealAxes(reduce->dims()) &&
                         SimpleCombiner(*reduce->called[0]) == combiner &&
                         FloatSplat(*reduce->operand(1)) == identity;
    return matches ? reduce->operand(0) : nullptr;
  }

  Op SoftmaxInput(Op op) const {
    Op exponentials = Used(Operand(op, Opcode::kDivide), 2);
    if (!exponentials || RowReduced(op->operand(1), Opcode::kAdd, 0) != exponentials)
      return nullptr;
    Op shifted = Used(Operand(exponentials, Opcode::kExp));
    Op x = Used(Operand(shifted, Opcode::kSubtract), 2);
    const double lowest = -std::numeric_limits<double>::infinity();
    return x && RowReduced(shifted->operand(1), Opcode::kMaximum, lowest) == x ? x : nullptr;
  }

 private:
  UsedAtMost used_at_most_;
};

// Steps through reindexing ops.
Op Source(ExprPool& pool, Op op, Index& index) {
  for (; Has(op->opcode, hlo::kReindexes); op = op->operand(0)) {
    index = ReindexedOperand(pool, *op, index);
  }
  return op;
}

// True if the mask is row >= column, in the last two axes.
bool IsCausal(Op mask) {
  if (mask->rank() < 2) return false;
  ExprPool pool;
  Index index;
  for (const int64_t size : mask->dims()) index.push_back(pool.Variable({.max = size - 1}));
  const Expr distance = index.end()[-2] - index.back();
  Op compare = Source(pool, mask, index);
  if (compare->opcode != Opcode::kCompare) return false;
  Expr sides[2];
  for (const int side : {0, 1}) {
    Index at = index;
    Op iota = Source(pool, compare->operand(side), at);
    if (iota->opcode != Opcode::kIota || !IsInteger(iota->type()) || BitWidth(iota->type()) < 32) {
      return false;
    }
    sides[side] = at[iota->number()];
  }
  const hlo::Direction direction = compare->get<hlo::Comparison>().direction;
  return (direction == hlo::Direction::kGe && sides[0] - sides[1] == distance) ||
         (direction == hlo::Direction::kLe && sides[1] - sides[0] == distance);
}

// Steps from softmax's input back to a dot, through a mask and scaling.
Op MatchScores(const Matcher& m, Op op, Attention& match) {
  constexpr double kHighestFill = -1e29;  // So low that it counts as minus infinity.
  if (op->opcode == Opcode::kSelect) {
    if (!(FloatSplat(*op->operand(2)).value_or(0) <= kHighestFill) || !IsCausal(op->operand(0))) {
      return nullptr;
    }
    match.causal = true;
    op = m.Used(op->operand(1));
  }
  while (op != nullptr && op->opcode != Opcode::kDot) {
    const bool divides = op->opcode == Opcode::kDivide;
    if (op->opcode == Opcode::kConvert) {
      if (!IsFloat(op->type()) || ByteWidth(op->type()) < 2) return nullptr;
      op = m.Used(op->operand(0));
    } else if (divides || op->opcode == Opcode::kMultiply) {
      const int side = !divides && FloatSplat(*op->operand(0)) ? 0 : 1;
      const double factor = FloatSplat(*op->operand(side)).value_or(0);
      if (!std::isnormal(factor) || factor < 0) return nullptr;
      match.scale *= divides ? 1 / factor : factor;
      op = m.Used(op->operand(1 - side));
    } else {
      return nullptr;
    }
  }
  return op;
}

bool IsMatrices(const DotOperand& operand) {
  return operand.batch.size() <= 2 && operand.free.size() == 1 && operand.contracting.size() == 1;
}

}  // namespace

std::optional<FusedProduct> MatchProduct(Op root, UsedAtMost used_at_most) {
  if (!root->shape.is_array()) return std::nullopt;
  const Matcher m(used_at_most);
  FusedProduct match;
  Op op = root;
  if (Op x = Matcher::Beside(op, Opcode::kMaximum, [](Op y) { return IsSplatOf(*y, 0); })) {
    match.activation = Activation::kRelu;
    op = m.Used(x);
  } else if (Op input = m.GeluInput(op)) {
    match.activation = Activation::kGeluTanh;
    op = input;
  }
  if (op == nullptr) return std::nullopt;
  if (m.MatchBiased(op, match)) return match;
  if (op->opcode != Opcode::kAdd) return std::nullopt;
  for (const int side : {0, 1}) {
    match.addend = op->operand(1 - side);
    if (m.MatchBiased(m.Used(op->operand(side)), match)) return match;
  }
  return std::nullopt;
}

std::optional<Attention> MatchAttention(Op root, UsedAtMost used_at_most) {
  const Matcher m(used_at_most);
  Attention match;
  match.weighted = root->opcode == Opcode::kTranspose ? m.Used(root->operand(0)) : root;
  if (match.weighted == nullptr || match.weighted->opcode != Opcode::kDot) return std::nullopt;
  for (const bool weights_first : {true, false}) {
    const DotOperand weights = weights_first ? LeftOf(*match.weighted) : RightOf(*match.weighted);
    const DotOperand value = weights_first ? RightOf(*match.weighted) : LeftOf(*match.weighted);
    const int64_t batch = std::ssize(weights.batch);
    if (!IsMatrices(weights) || !IsMatrices(value) ||
        Join(weights.batch, weights.free, weights.contracting) != Sequence(batch + 2)) {
      continue;
    }
    Op softmax = m.Used(weights.value);
    if (Matcher::Operand(softmax, Opcode::kConvert)) softmax = m.Used(softmax->operand(0));
    Op logits = m.SoftmaxInput(softmax);
    match.scores = logits ? MatchScores(m, logits, match) : nullptr;
    if (match.scores == nullptr) continue;
    const DotOperand query = LeftOf(*match.scores);
    const DotOperand key = RightOf(*match.scores);
    if (!IsMatrices(query) || !IsMatrices(key)) return std::nullopt;

    match.query = {query.value, Join(query.batch, query.free, query.contracting)};
    match.key = {key.value, Join(key.batch, key.free, key.contracting)};
    match.value = {value.value, Join(value.batch, value.contracting, value.free)};
    match.out = {root, Sequence(batch + 2)};
    if (!weights_first) std::swap(match.out.axes[batch], match.out.axes[batch + 1]);
    if (root != match.weighted) match.out.axes = Pick(Inverse(root->dimensions()), match.out.axes);
    return match;
  }
  return std::nullopt;
}

std::optional<View> FarthestView(Op op, absl::FunctionRef<bool(const StridedView&)> accepts) {
  for (const View& found : ViewsOf(op) | std::views::reverse) {
    if (std::ranges::min(found.view.strides) >= 0 && accepts(found.view)) return found;
  }
  return std::nullopt;
}

View MatrixView(Op op) {
  return *FarthestView(op, [](const StridedView& view) {
    const auto sizes = view.dims.end();
    const auto strides = view.strides.end();
    return (strides[-1] == 1 && strides[-2] >= sizes[-1]) ||
           (strides[-2] == 1 && strides[-1] >= sizes[-2]);
  });
}

std::optional<View> AttentionView(const Attention::Operand& operand) {
  constexpr int64_t kAlignment = 8;  // Elements; tensor cores load 16 bytes at a time.
  const auto aligned = [](int64_t elements) { return elements % kAlignment == 0; };
  std::optional<View> found = FarthestView(operand.value, [&](const StridedView& view) {
    const Dims strides = Pick(view.strides, operand.axes);
    return strides.back() == 1 && strides.end()[-2] > 0 && aligned(view.offset) &&
           std::all_of(strides.begin(), strides.end() - 1, aligned);
  });
  if (found) found->view = AsBatchAndHead(found->view, operand.axes);
  return found;
}

StridedView AsBatchAndHead(const StridedView& view, const Dims& axes) {
  const size_t missing = 4 - axes.size();
  StridedView result = {Join(Dims(missing, 1), Pick(view.dims, axes)),
                        Join(Dims(missing, 0), Pick(view.strides, axes)), view.offset};
  for (const int axis : {1, 0}) {
    if (result.dims[axis] == 1) result.strides[axis] = result.dims[2] * result.strides[2];
  }
  return result;
}

}  // namespace tensord::compiler
