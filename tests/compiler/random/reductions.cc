#include <algorithm>

#include "hlo/verify/shape_inference.h"
#include "tests/compiler/random/steps.h"

namespace tensord::random_programs {
namespace {

bool HasRows(const Value& v) { return v.x.rank() > 0 && v.x.count() > 0; }

int64_t CountAlong(const Value& v, const Dims& axes) {
  return Shape(v.type(), hlo::Pick(v.dims(), axes)).element_count();
}

// `x`, each of whose elements adds up `count` of `terms`.
Value Total(Expr x, const Value& terms, int64_t count) {
  const auto n = static_cast<double>(count);
  if (terms.exact()) return {x, terms.bound * n};
  return Rounded(x, terms.bound * n, n * (terms.error + n * Roundoff(x.type()) * terms.bound));
}

Value SumAlong(const Value& v, const Dims& axes) {
  const Value terms = Summable(v, CountAlong(v, axes));
  return Total(Reduce(terms.x, axes, Opcode::kAdd, 0), terms, CountAlong(v, axes));
}

// The result of a reduction, spread back over the axes it removed.
Value Restored(const Value& reduced, const Dims& dims, const Dims& axes) {
  return reduced.Moved(Broadcast(reduced.x, dims, OtherAxes(std::ssize(dims), axes)));
}

Value MeanAlong(const Value& v, int64_t axis) {
  return Restored(Scaled(SumAlong(v, {axis}), 1.0 / static_cast<double>(v.x.dim(axis))), v.dims(),
                  {axis});
}

// A combiner that may be applied to its initial value any number of times.
Opcode IdempotentCombiner(Dice& dice, ElementType type) {
  using enum Opcode;
  return IsFloat(type) ? dice.OneOf({kMaximum, kMinimum})
                       : dice.OneOf({kMaximum, kMinimum, kAnd, kOr});
}

Value Windowed(Scope& s, const Value& v, const hlo::Window& window) {
  int64_t count = 1;
  for (const hlo::WindowDimension& dim : window.dims) count *= dim.size;
  const bool adds = IsComplex(v.type()) || s.dice().Percent(50);
  const Value terms = adds ? Summable(v, count) : v;
  const Opcode combiner = adds ? Opcode::kAdd : IdempotentCombiner(s.dice(), v.type());
  const Value init = adds ? Value{Full(s.b(), terms.type(), {}, 0)} : s.Fresh(v.type(), {});
  const Expr result{&s.b(), s.b().Make(Opcode::kReduceWindow, {terms.x.op, init.x.op}, window,
                                       {s.b().Combiner(combiner, terms.type())})};
  return adds ? Total(result, terms, count) : Merged(result, v, init);
}

Exprs ScalarParameters(Builder& b, std::initializer_list<ElementType> types) {
  Exprs parameters;
  for (const ElementType type : types) parameters.push_back({&b, b.Parameter(Shape(type, {}))});
  return parameters;
}

// A strict weak order on (key, other) pairs; the last kind needs a sorting network.
Expr AnyOrder(Dice& dice, const Exprs& p) {
  switch (dice.Below(IsComplex(p[2].type()) ? 2 : 4)) {
    case 0:
      return p[0] < p[1];
    case 1:
      return p[0] > p[1];
    case 2:
      return (p[0] < p[1]) | (Equal(p[0], p[1]) & (p[2] > p[3]));
    default:
      return ~(p[0] >= p[1]);
  }
}

// In f32 or f64, in which sums of many terms keep their digits.
Value Precise(const Value& v) { return BitWidth(v.type()) < 32 ? Cast(v, ElementType::kF32) : v; }

}  // namespace

Value Summable(const Value& v, int64_t count) {
  if (!IsInexact(v.type())) return v;
  const auto n = static_cast<double>(std::max<int64_t>(count, 1));
  if (v.exact() && std::max(v.bound, 4.0) * n <= ExactLimit(v.type())) return v;
  const Value wide = Precise(v);
  return Tamed(wide, std::floor(ExactLimit(wide.type()) / n));
}

void AddReduce(Scope& s) {
  const Value v = s.Pick(Numeric);
  const Dims axes = s.dice().Shuffled(s.dice().Subset(Range(0, v.x.rank()), 55));
  Value reduced;
  if (IsComplex(v.type()) || s.dice().Percent(55)) {
    reduced = SumAlong(v, axes);
  } else if (IsInteger(v.type()) && s.dice().Percent(30)) {
    const bool multiplies = s.dice().Percent(50);
    reduced = {multiplies ? Reduce(v.x | 1, axes, Opcode::kMultiply, 1)
                          : Reduce(v.x, axes, Opcode::kXor, 0)};
  } else {
    const Value init = s.Fresh(v.type(), {});
    reduced = Merged(Reduce(v.x, axes, IdempotentCombiner(s.dice(), v.type()), init.x), v, init);
  }
  if (s.dice().Percent(60)) return s.Add(reduced);
  s.Add(Sum(Opcode::kAdd, Cast(v, reduced.type()), Restored(reduced, v.dims(), axes)));
}

void AddArgMax(Scope& s) {
  const Value v = s.Pick(ExactReal);
  if (!HasRows(v)) return;
  Builder b(s.b().module(), "arg_max");
  const Exprs p = ScalarParameters(b, {v.type(), kIndexType, v.type(), kIndexType});
  const Expr first = (p[0] > p[2]) | (Equal(p[0], p[2]) & (p[1] < p[3]));
  b.Finish(b.Tuple({Select(first, p[0], p[2]).op, Select(first, p[1], p[3]).op}));
  s.b().Update(b.status());
  const int64_t axis = s.dice().Below(v.x.rank());
  const Op best = s.b().Make(Opcode::kReduce,
                             {v.x.op, s.b().Iota(kIndexType, v.dims(), axis),
                              s.b().Splat(v.type(), 0), s.b().IntegerSplat(kIndexType, kMaxIndex)},
                             hlo::Dimensions{{axis}}, {&b.computation()});
  if (s.dice().Percent(50)) s.Add(v.Moved({&s.b(), s.b().Element(best, 0)}));
  s.Add({{&s.b(), s.b().Element(best, 1)}});
}

void AddReduceWindow(Scope& s) {
  const Value v = s.Pick(Numeric);
  Dice& dice = s.dice();
  hlo::Window window{std::vector<hlo::WindowDimension>(v.x.rank())};
  for (int64_t axis = 0; axis < v.x.rank(); ++axis) {
    if (dice.Below(v.x.rank()) >= 2) continue;
    const int64_t most_cut = v.x.dim(axis) > 3 ? 1 : 0;
    window.dims[axis] = {dice.Between(1, 3),          dice.OneOf({1, 1, 2, 3}),
                         dice.Between(-most_cut, 2),  dice.Between(-most_cut, 2),
                         dice.OneOf({1, 1, 1, 1, 2}), dice.OneOf({1, 1, 1, 2})};
  }
  s.Add(Windowed(s, v, window));
}

void AddScan(Scope& s) {
  constexpr int64_t kMaxWork = 100'000;  // The interpreter's scan is quadratic.
  const Value v = s.Pick(Numeric);
  if (!HasRows(v)) return;
  const int64_t axis = s.dice().Below(v.x.rank());
  const int64_t length = v.x.dim(axis);
  if (length * v.x.count() > kMaxWork) return;
  hlo::Window window{std::vector<hlo::WindowDimension>(v.x.rank())};
  window.dims[axis].size = length;
  (s.dice().Percent(60) ? window.dims[axis].padding_low : window.dims[axis].padding_high) =
      length - 1;
  s.Add(Windowed(s, v, window));
}

Value Softmax(const Value& scores, int64_t axis) {
  const Value v = Tamed(Precise(scores), 8);
  const auto spread = [&](Expr x) { return Restored({x}, v.dims(), {axis}).x; };
  const Expr weights = Exp(v.x - spread(Reduce(v.x, {axis}, Opcode::kMaximum, -kOpaque)));
  const double roundings = 32 + static_cast<double>(v.x.dim(axis));
  return {weights / spread(Reduce(weights, {axis}, Opcode::kAdd, 0)), 1,
          5 * v.error + 3 * FunctionError(v.type()) + roundings * Roundoff(v.type())};
}

void AddSoftmax(Scope& s) {
  if (!s.may_round()) return;
  const Value v = s.Pick(Roundable);
  if (!HasRows(v)) return;
  const int64_t axis = s.dice().Percent(70) ? v.x.rank() - 1 : s.dice().Below(v.x.rank());
  s.Add(Cast(Softmax(v, axis), v.type()));
}

void AddLayerNorm(Scope& s) {
  if (!s.may_round()) return;
  const Value picked = s.Pick(Roundable);
  if (!HasRows(picked)) return;
  const Value v = Tamed(Precise(picked), 8);
  const int64_t axis = s.dice().Percent(70) ? v.x.rank() - 1 : s.dice().Below(v.x.rank());
  const Value centered = Sum(Opcode::kSubtract, v, MeanAlong(v, axis));
  const Value variance = MeanAlong(Product(centered, centered), axis);
  const Value inverse =
      Rounded(Unary(Opcode::kRsqrt, variance.x + 1), 1, variance.error + FunctionError(v.type()));
  const Value gain = s.Fresh(v.type(), {v.x.dim(axis)});
  s.Add(Product(Product(centered, inverse), gain.Moved(Broadcast(gain.x, v.dims(), {axis}))));
}

void AddSort(Scope& s) {
  constexpr int64_t kMaxElements = 20'000;
  const Value keys = s.Pick(ExactReal);
  if (keys.x.rank() == 0 || keys.x.count() > kMaxElements) return;
  const Value others = s.Shaped(s.AnyType(), keys.dims(), Exact);
  Builder b(s.b().module(), "order");
  const Exprs p = ScalarParameters(b, {keys.type(), keys.type(), others.type(), others.type()});
  b.Finish(AnyOrder(s.dice(), p).op);
  s.b().Update(b.status());
  const Op sorted =
      s.b().Make(Opcode::kSort, {keys.x.op, others.x.op},
                 hlo::SortSpec{s.dice().Below(keys.x.rank()), /*stable=*/true}, {&b.computation()});
  s.Add(others.Moved({&s.b(), s.b().Element(sorted, 1)}));
  if (s.dice().Percent(70)) s.Add(keys.Moved({&s.b(), s.b().Element(sorted, 0)}));
}

// Of integers, since it tells apart the two zeros, whose signs a float sum leaves open.
void AddTopK(Scope& s) {
  const Value v = s.Pick(Integral);
  if (!HasRows(v)) return;
  const int64_t k = s.dice().Between(1, std::min<int64_t>(v.x.dim(-1), 10));
  const Op best = s.b().Make(Opcode::kTopK, {v.x.op}, hlo::TopKSpec{k, s.dice().Percent(70)});
  for (const Expr& result : Untuple({&s.b(), best})) s.Add({result});
}

}  // namespace tensord::random_programs
