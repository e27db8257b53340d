#include <algorithm>
#include <tuple>
#include <utility>

#include "hlo/verify/shape_inference.h"
#include "tests/compiler/random/steps.h"

namespace tensord::random_programs {
namespace {

// From this many multiply-adds a GPU may round f32 operands to TF32, which has 11 digits.
constexpr int64_t kTf32Work = int64_t{1} << 20;
constexpr double kTf32Limit = 2048;

int64_t CountOf(const Dims& dims) { return Shape(ElementType::kPred, dims).element_count(); }

Dims Chained(Dims first, const Dims& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

// An operand whose axis places[i] has sizes[i].
Value Placed(Scope& s, ElementType type, const Dims& sizes, const Dims& places, Need need) {
  Dims dims(sizes.size());
  for (size_t i = 0; i < sizes.size(); ++i) dims[places[i]] = sizes[i];
  if (dims.empty() || s.dice().Percent(75)) return s.Shaped(type, dims, need);
  // A view of a larger array, which a library may read in place.
  const int64_t axis = s.dice().Below(std::ssize(dims));
  const int64_t start = s.dice().Between(0, 8);
  const Value whole =
      s.Shaped(type, WithDim(dims, axis, start + dims[axis] + s.dice().Below(3)), need);
  return whole.Moved(Slice(whole.x, axis, start, start + dims[axis]));
}

Dims AnyPlaces(Dice& dice, int64_t rank) {
  return dice.Percent(50) ? Range(0, rank) : dice.Shuffled(Range(0, rank));
}

Dims Part(const Dims& values, int64_t first, int64_t count) {
  return {values.begin() + first, values.begin() + first + count};
}

struct ProductTypes {
  ElementType lhs;
  ElementType rhs;
  ElementType result;
};

ProductTypes AnyProductTypes(Scope& s) {
  using enum ElementType;
  constexpr ProductTypes kMixed[] = {
      {kBF16, kBF16, kF32}, {kF16, kF16, kF32}, {kS8, kS8, kS32},   {kU8, kS8, kS32},
      {kF32, kBF16, kF32},  {kF16, kF32, kF64}, {kS16, kS32, kS64}, {kF8E4M3FN, kF8E5M2, kF32},
      {kF32, kC64, kC64},   {kS4, kS4, kS8},    {kF32, kF32, kF64},
  };
  if (s.dice().Percent(25)) return s.dice().From(kMixed);
  const ElementType type = s.AnyType();
  return {type, type, type};
}

// Builds a dot or convolution whose results each add up `terms` products.
Value SumOfProducts(Opcode opcode, hlo::Attributes spec, Value lhs, Value rhs, ElementType type,
                    int64_t terms) {
  const auto n = static_cast<double>(std::max<int64_t>(terms, 1));
  if (IsInexact(type)) {
    const bool exact = lhs.exact() && rhs.exact();
    if (BitWidth(type) < 32 && (!exact || 4 * n > ExactLimit(type))) type = ElementType::kF32;
    const double limit = std::min(std::floor(std::sqrt(ExactLimit(type) / n)), kTf32Limit);
    lhs = Tamed(lhs, limit);
    rhs = Tamed(rhs, limit);
  }
  Builder& b = *lhs.x.b;
  const absl::StatusOr<Shape> shape =
      hlo::InferShape({opcode, Shape(type, {}), {lhs.x.op, rhs.x.op}, spec});
  b.Update(shape.status());
  const Expr x{&b, b.MakeWithShape(opcode, shape.value_or(Shape(type, {})), {lhs.x.op, rhs.x.op},
                                   std::move(spec))};
  const double bound = n * lhs.bound * rhs.bound;
  // Tensor cores keep no more digits of a sum of f8.
  const bool sums_lose_digits =
      IsFloat(lhs.type()) && BitWidth(lhs.type()) == 8 && x.count() * terms >= kTf32Work;
  if (lhs.exact() && rhs.exact() && !sums_lose_digits) return {x, bound};
  const double narrowing = x.count() * terms >= kTf32Work ? 4 / kTf32Limit : 0;
  return Rounded(x, bound,
                 n * (lhs.error * rhs.bound + rhs.error * lhs.bound + lhs.error * rhs.error) +
                     bound * (narrowing + n * Roundoff(type)));
}

// The tanh approximation, as JAX writes it. Its slope is at most 1.13.
Value Gelu(const Value& v) {
  const Expr x = v.x;
  const Expr inner = (x + x * x * x * 0.044715) * 0.7978845608028654;
  return Rounded(x * ((Unary(Opcode::kTanh, inner) + 1) * 0.5), v.bound,
                 1.2 * v.error + v.bound * FunctionError(v.type()));
}

// What follows a layer's product, and may be fused into it.
Value WithEpilogue(Scope& s, Value v, int64_t feature_axis) {
  if (v.x.rank() > 0 && s.dice().Percent(40)) {
    const Value bias = s.Fresh(v.type(), {v.x.dim(feature_axis)});
    v = Sum(Opcode::kAdd, v, bias.Moved(Broadcast(bias.x, v.dims(), {feature_axis})));
  }
  if (s.dice().Percent(15)) v = Sum(Opcode::kAdd, v, s.Like(v, Numeric));
  if (s.may_round() && v.type() == ElementType::kF32 && s.dice().Percent(10)) return Gelu(v);
  return Real(v) && s.dice().Percent(30) ? v.Moved(Max(v.x, 0)) : v;
}

hlo::WindowDimension AnyKernelWindow(Dice& dice, int64_t input_size) {
  hlo::WindowDimension window{.size = dice.OneOf({1, 2, 3, 3, 4}),
                              .stride = dice.OneOf({1, 1, 2, 3})};
  window.padding_low = window.padding_high = window.size / 2;
  if (dice.Percent(15)) {  // As in the gradient of a filter.
    window = {.size = std::max<int64_t>(input_size / window.stride, 1),
              .padding_low = dice.Between(0, 2),
              .padding_high = dice.Between(0, 2),
              .window_dilation = window.stride};
  } else if (dice.Percent(15)) {  // And in that of an input.
    window.base_dilation = std::exchange(window.stride, 1);
  }
  if (dice.Percent(60)) return window;
  const int64_t most_cut = std::min<int64_t>(input_size / 2, 2);
  window.padding_low = dice.Between(-most_cut, 3);
  window.padding_high = dice.Between(-most_cut, 3);
  window.base_dilation = dice.OneOf({1, 1, 2, 3});
  window.window_dilation = dice.OneOf({1, 1, 2, 3});
  window.reversed = dice.Percent(30);
  return window;
}

// The places of (batch, feature, spatial...): channels last, channels first, or anything.
Dims AnyLabels(Dice& dice, int64_t rank) {
  if (dice.Percent(40)) return Chained({0, rank - 1}, Range(1, rank - 1));
  return AnyPlaces(dice, rank);
}

}  // namespace

void AddDot(Scope& s) {
  Dice& dice = s.dice();
  const int64_t batch_rank = dice.OneOf({0, 0, 0, 1, 1, 2});
  const int64_t batch_size = batch_rank == 0 ? 1 : dice.Between(2, 6);
  const Dims batch = s.AnyDims(batch_rank, batch_size);
  // The rows, columns and depth of each matrix product.
  const Dims sizes = s.AnyDims(3, 16 * s.budget() / batch_size + 1);
  const auto group = [&](int64_t size) {
    return s.AnyDims(dice.OneOf({1, 1, 1, 1, 2, 0}), size + 1);
  };
  const Dims rows = group(sizes[0]);
  const Dims columns = group(sizes[1]);
  const Dims depth = group(sizes[2]);

  const ProductTypes types = AnyProductTypes(s);
  const Need need = types.lhs == types.result && types.rhs == types.result ? Numeric : Exact;
  const Dims left = Chained(Chained(batch, rows), depth);
  const Dims right = Chained(Chained(batch, depth), columns);
  const Dims left_places = AnyPlaces(dice, std::ssize(left));
  const Dims right_places = AnyPlaces(dice, std::ssize(right));
  const Value lhs = Placed(s, types.lhs, left, left_places, need);
  const Value rhs = Placed(s, types.rhs, right, right_places, need);
  const hlo::DotSpec spec{Part(left_places, 0, batch_rank), Part(right_places, 0, batch_rank),
                          Part(left_places, batch_rank + std::ssize(rows), std::ssize(depth)),
                          Part(right_places, batch_rank, std::ssize(depth)),
                          dice.OneOf({hlo::Precision::kDefault, hlo::Precision::kHighest})};
  const Value dot = SumOfProducts(Opcode::kDot, spec, lhs, rhs, types.result, CountOf(depth));
  s.Add(WithEpilogue(s, dot, dot.x.rank() - 1));
}

// A product of 8-bit types that is large enough for libraries, with its scales. Some of those are
// of kinds that no library takes.
void AddQuantizedDot(Scope& s) {
  using enum ElementType;
  Dice& dice = s.dice();
  constexpr ProductTypes kTypes[] = {
      {kS8, kS8, kS32},         {kU8, kS8, kS32},           {kS8, kU8, kS16},
      {kU8, kU8, kS64},         {kS4, kS8, kS32},           {kF8E4M3FN, kF8E4M3FN, kF32},
      {kF8E5M2, kF8E5M2, kF32}, {kF8E4M3FN, kF8E5M2, kF32}, {kF8E5M2, kF8E4M3FN, kF32}};
  const ProductTypes types = dice.From(kTypes);
  const Dims rows = dice.Percent(70) ? Dims{dice.Between(90, 130)} : Dims{3, dice.Between(30, 43)};
  const int64_t columns = dice.Percent(50) ? 112 : dice.Between(100, 120);
  const int64_t depth = dice.Percent(50) ? 112 : dice.Between(100, 120);
  const Dims left_places = AnyPlaces(dice, std::ssize(rows) + 1);
  const Dims right_places = AnyPlaces(dice, 2);
  const Value lhs = Placed(s, types.lhs, Chained(rows, {depth}), left_places, Exact);
  const Value rhs = Placed(s, types.rhs, {columns, depth}, right_places, Exact);
  const hlo::DotSpec spec{{}, {}, {left_places.back()}, {right_places.back()}};
  Value v = SumOfProducts(Opcode::kDot, spec, lhs, rhs, types.result, depth);
  if (dice.Percent(25)) return s.Add(v);

  v = Cast(v, kF32);
  for (int64_t scales = dice.Between(0, 3); scales > 0; --scales) {
    const Dims axes = dice.Subset(Range(0, v.x.rank()), 35);
    Dims dims;
    for (const int64_t axis : axes) dims.push_back(v.x.dim(axis));
    const Value scale = Tamed(s.Fresh(kF32, dims), 4);
    const double bound = v.bound * scale.bound;
    v = Rounded(v.x * Broadcast(scale.x, v.dims(), axes), bound, v.error * scale.bound);
  }
  s.Add(dice.Percent(50) ? v : Rounded(Convert(v.x, kBF16), v.bound, v.error));
}

// Each row times its group's matrix, or the gradient of those matrices, with groups of any bounds.
// A few masks are of another kind.
void AddRaggedDot(Scope& s) {
  using enum ElementType;
  Dice& dice = s.dice();
  const ElementType type = dice.OneOf({kF32, kF32, kBF16, kBF16, kF16, kF64, kS32});
  const int64_t groups = dice.Percent(10) ? dice.Between(33, 40) : dice.Between(1, 5);
  const int64_t rows = dice.Between(1, dice.Percent(30) ? 300 : 40);
  const int64_t depth = dice.Between(1, 40);
  const int64_t columns = dice.Between(1, 40);
  const ElementType index_type = dice.OneOf({kS32, kS32, kS32, kS64, kU32, kS8});
  const Expr starts = s.Indices(index_type, {groups}, rows);
  const Expr ends = s.Indices(index_type, {groups}, rows);
  // Overlapping groups add up.
  const int64_t terms = std::max(groups * depth, rows);
  const auto in_groups = [&](int64_t width) {
    const Dims dims = {groups, rows, width};
    const Value x = Tamed(s.Shaped(type, {rows, width}, Exact), 3);
    const Expr row = Iota(s.b(), index_type, dims, dice.Percent(92) ? 1 : 2);
    const Expr start = Broadcast(starts, dims, {0});
    const Expr end = Broadcast(ends, dims, {0});
    const Expr mask = (dice.Percent(50) ? start <= row : row >= start) &
                      (dice.Percent(92) ? row < end : row <= end);
    return x.Moved(Select(mask, Broadcast(x.x, dims, {1, 2}), 0));
  };
  const Value x = in_groups(depth);
  if (dice.Percent(35)) {
    const hlo::DotSpec spec{{0}, {0}, {1}, {1}};
    return s.Add(SumOfProducts(Opcode::kDot, spec, x, in_groups(columns), type, terms));
  }
  const Dims places = AnyPlaces(dice, 3);
  const Value weights = Placed(s, type, {groups, depth, columns}, places, Exact);
  const Dims summed = {places[1], places[0]};
  s.Add(dice.Percent(75) ? SumOfProducts(Opcode::kDot, hlo::DotSpec{{}, {}, {2, 0}, summed}, x,
                                         weights, type, terms)
                         : SumOfProducts(Opcode::kDot, hlo::DotSpec{{}, {}, summed, {2, 0}},
                                         weights, x, type, terms));
}

void AddConvolution(Scope& s) {
  Dice& dice = s.dice();
  const int64_t rank = 2 + dice.OneOf({1, 2, 2, 2, 3});
  hlo::ConvolutionSpec spec;
  if (dice.Percent(40))
    (dice.Percent(65) ? spec.feature_groups : spec.batch_groups) = dice.Between(2, 5);
  const int64_t groups = spec.feature_groups * spec.batch_groups;
  const int64_t widest = std::max<int64_t>((s.budget() > 1000 ? 24 : 5) / groups, 1);
  const int64_t inputs = dice.Between(1, widest);
  const int64_t outputs = dice.Between(1, widest) * groups;
  const int64_t batch = dice.Between(1, 3);
  const int64_t positions = 4 * s.budget() / (inputs * outputs * batch * (rank - 1));
  const Dims spatial = s.AnyDims(rank - 2, std::max<int64_t>(positions, 24));
  Dims taps;
  for (const int64_t size : spatial) {
    taps.push_back(spec.window.dims.emplace_back(AnyKernelWindow(dice, size)).size);
  }

  const Dims in = AnyLabels(dice, rank);
  const Dims kernel =
      dice.Percent(40) ? Chained({rank - 1, rank - 2}, Range(0, rank - 2)) : AnyPlaces(dice, rank);
  const Dims out = dice.Percent(70) ? in : AnyLabels(dice, rank);
  std::tie(spec.input_batch, spec.input_feature, spec.input_spatial) =
      std::tuple(in[0], in[1], Part(in, 2, rank - 2));
  std::tie(spec.kernel_output_feature, spec.kernel_input_feature, spec.kernel_spatial) =
      std::tuple(kernel[0], kernel[1], Part(kernel, 2, rank - 2));
  std::tie(spec.output_batch, spec.output_feature, spec.output_spatial) =
      std::tuple(out[0], out[1], Part(out, 2, rank - 2));

  const ProductTypes types = AnyProductTypes(s);
  const Dims leading = {batch * spec.batch_groups, inputs * spec.feature_groups};
  const Value lhs = Placed(s, types.lhs, Chained(leading, spatial), in, Exact);
  const Value rhs = Placed(s, types.rhs, Chained({outputs, inputs}, taps), kernel, Exact);
  const int64_t terms = inputs * CountOf(taps);
  s.Add(WithEpilogue(s, SumOfProducts(Opcode::kConvolution, spec, lhs, rhs, types.result, terms),
                     out[1]));
}

// softmax(q k' / 16) v over [batch, head, position, feature], causal or not. The queries may have a
// further axis, along which they share keys and values.
void AddAttention(Scope& s) {
  if (!s.may_round()) return;
  Dice& dice = s.dice();
  const ElementType type = dice.OneOf({ElementType::kF32, ElementType::kF32, ElementType::kBF16});
  const int64_t longest = std::clamp<int64_t>(s.budget() / 100, 6, 96);
  const Dims dims = {dice.Between(1, 2), dice.Between(1, 3), dice.Between(1, longest),
                     dice.OneOf({3, 8, 16})};
  const int64_t keys = dice.Percent(60) ? dims[2] : dice.Between(1, longest);
  Dims grouped = dims;
  if (dice.Percent(40)) grouped.insert(grouped.begin() + 2, dice.Between(1, 3));
  const int64_t last = std::ssize(grouped) - 1;
  const Value q = Tamed(s.Shaped(type, grouped, Exact), 2);
  const Value k = Tamed(s.Shaped(type, WithDim(dims, 2, keys), Exact), 2);
  const Value v = Tamed(s.Shaped(type, WithDim(dims, 2, keys), Exact), 8);
  const Value logits =
      SumOfProducts(Opcode::kDot, hlo::DotSpec{{0, 1}, {0, 1}, {last}, {3}}, q, k, type, dims[3]);
  Value scores = Scaled(logits, 1.0 / 16);
  if (dice.Percent(50)) {
    const Expr row = Iota(s.b(), kIndexType, scores.dims(), last - 1) + dice.OneOf({0, 0, 0, 1});
    const Expr column = Iota(s.b(), kIndexType, scores.dims(), last);
    scores.x = dice.Percent(50) ? Select(row >= column, scores.x, -kOpaque)
                                : Select(column > row, -kOpaque, scores.x);
  }
  const Value weights = Cast(Softmax(scores, last), type);
  const Op mixed = s.b().Dot(weights.x.op, v.x.op, {{0, 1}, {0, 1}, {last}, {2}});
  // The weights add up to 1, so their relative error is that of the result.
  const double narrowing = q.x.count() * keys >= kTf32Work ? 4 / kTf32Limit : 0;
  s.Add(Rounded({&s.b(), mixed}, v.bound, v.bound * (2 * weights.error + narrowing)));
}

}  // namespace tensord::random_programs
