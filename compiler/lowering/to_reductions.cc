#include <algorithm>

#include "compiler/index/dims.h"
#include "compiler/index/op_facts.h"
#include "compiler/lowering/lowering.h"
#include "compiler/lowering/matrices.h"
#include "compiler/schedule/schedule.h"
#include "core/array/float_format.h"

namespace tensord::compiler {
namespace {

using hlo::Builder;
using hlo::Op;
using hlo::Opcode;

// With fewer rows, copying the right operand costs more than it saves.
constexpr int64_t kMinRowsToPack = 12;

// Each factor's axes go to these axes of `dims`.
struct Factor {
  Op value;
  Dims axes;
};

Op SumOfProducts(Builder& b, ElementType type, const Dims& dims, const Factor& left,
                 const Factor& right, const Dims& summed) {
  Op product = b.Make(IsFloat(type) ? Opcode::kSummedProduct : Opcode::kMultiply,
                      {b.Broadcast(b.Convert(left.value, type), dims, left.axes),
                       b.Broadcast(b.Convert(right.value, type), dims, right.axes)});
  return b.Reduce(product, b.Splat(type, 0), summed, Opcode::kAdd);
}

Op Stored(Builder& b, Op x) { return b.Make(Opcode::kMaterialize, {x}); }

// The same values, but stored in panels of the minor axis, so that a tile reads them in order.
Op InPanels(Builder& b, Op x, int64_t width) {
  const int64_t last = x->rank() - 1;
  const int64_t columns = x->dims()[last];
  Op padded = PadToMultiple(b, x, last, width);
  Dims dims = Join(x->dims(), Dims{width});
  dims[last] = CeilDivide(columns, width);
  const Dims order = Join({last}, Sequence(last), Dims{last + 1});
  Op panels = Stored(b, b.Transpose(b.Reshape(padded, dims), order));
  return b.SliceInDim(b.Reshape(b.Transpose(panels, Inverse(order)), padded->dims()), last, 0,
                      columns);
}

// A right operand [..., columns] as tiles want it, if this many rows will meet it.
Op ForTiles(Builder& b, Op x, int64_t rows, ElementType type, const Target& target) {
  const int64_t width = ContractionLanes(target, ByteWidth(type));
  if (!target.is_gpu() && rows >= kMinRowsToPack && x->dims().back() > width) {
    return InPanels(b, b.Convert(x, type), width);
  }
  const bool contiguous = ViewsOf(x).back().view.strides.back() <= 1;
  return contiguous || rows < 4 ? x : Stored(b, x);
}

// Each element of the matrix is used once, so it is read in the order in which it is stored.
Op MatrixTimesVector(Builder& b, ElementType type, const DotOperand& matrix,
                     const DotOperand& vector) {
  const Dims order = matrix.MemoryOrder();
  const Dims place = Inverse(order);
  const Dims shared = Join(matrix.batch, matrix.contracting);
  Op values =
      b.Reshape(b.Transpose(vector.value, Join(vector.batch, vector.contracting, vector.free)),
                Pick(matrix.value->dims(), shared));
  Dims summed = Pick(place, matrix.contracting);
  std::ranges::sort(summed);
  Op sums = SumOfProducts(b, type, Pick(matrix.value->dims(), order),
                          {b.Transpose(matrix.value, order), Sequence(std::ssize(order))},
                          {values, Pick(place, shared)}, summed);
  const Dims kept = Pick(order, Complement(summed, std::ssize(order)));
  Dims permutation;
  for (const int64_t axis : Join(matrix.batch, matrix.free)) {
    permutation.push_back(std::ranges::find(kept, axis) - kept.begin());
  }
  return b.Transpose(sums, permutation);
}

Op MatrixProduct(Builder& b, ElementType type, const DotOperand& left, const DotOperand& right,
                 bool fixed_weights, const Target& target) {
  const int64_t batch = Product(Pick(left.value->dims(), left.batch));
  Op columns = ForTiles(b, right.AsMatrices(b, {batch}, true),
                        fixed_weights ? kMinRowsToPack : left.FreeSize(), type, target);
  return SumOfProducts(b, type, {batch, left.FreeSize(), left.ContractedSize(), right.FreeSize()},
                       {left.AsMatrices(b, {batch}, false), {0, 1, 2}}, {columns, {0, 2, 3}}, {2});
}

Op LowerDot(Builder& b, Op dot, bool fixed_weights, const Target& target) {
  const DotOperand left = LeftOf(*dot);
  const DotOperand right = RightOf(*dot);
  const ElementType type = AccumulatorType(*dot);
  Op result = nullptr;
  if (left.FreeSize() == 1) {
    result = MatrixTimesVector(b, type, right, left);
  } else if (right.FreeSize() == 1) {
    result = MatrixTimesVector(b, type, left, right);
  } else {
    result = MatrixProduct(b, type, left, right, fixed_weights, target);
  }
  return b.Reshape(b.Convert(result, dot->type()), dot->dims());
}

// A convolution's operands as factors, and the sizes of their axes. Features are those of one
// group.
struct ConvolutionParts {
  Op windows;
  Op filter;
  Dims outputs;
  Dims taps;
  int64_t batch;
  int64_t inputs;
  int64_t features;
};

// `x` is the first operand, with its spatial axes between the other two.
ConvolutionParts PartsOf(Builder& b, Op op, Op x, int64_t groups) {
  const auto& spec = op->get<hlo::ConvolutionSpec>();
  hlo::Window window = WithBatchAndFeature(spec.window);
  x = PadForWindow(b, x, b.Splat(x->type(), 0), window);
  Op filter = FilterOutputsLast(b, *op);
  const Dims& dims = filter->dims();
  return {.windows = b.Make(Opcode::kWindows, {x}, window),
          .filter = filter,
          .outputs = Pick(op->dims(), spec.output_spatial),
          .taps = Dims(dims.begin(), dims.end() - 2),
          .batch = op->dims()[spec.output_batch],
          .inputs = dims[dims.size() - 2],
          .features = dims.back() / groups};
}

Op LowerConvolution(Builder& b, Op op, const Target& target) {
  const ElementType type = AccumulatorType(*op);
  const int64_t groups = op->get<hlo::ConvolutionSpec>().feature_groups;
  auto [x, filter, outputs, taps, batch, inputs, features] =
      PartsOf(b, op, FeaturesLast(b, *op), groups);
  const int64_t spatial = std::ssize(taps);
  if (groups == 1) filter = ForTiles(b, filter, batch * Product(outputs), type, target);

  // The products are [batch, outputs..., taps..., input, group, feature].
  const Dims dims = Join({batch}, outputs, taps, Dims{inputs, groups, features});
  const int64_t input_axis = 1 + 2 * spatial;
  const Dims tap_axes = Sequence(spatial, 1 + spatial);
  const Dims output_axes = Sequence(spatial, 1);
  const Factor windows = {b.Reshape(x, Join({batch}, outputs, Dims{groups, inputs}, taps)),
                          Join({0}, output_axes, Dims{input_axis + 1, input_axis}, tap_axes)};
  const Factor weights = {b.Reshape(filter, Join(taps, Dims{inputs, groups, features})),
                          Sequence(spatial + 3, 1 + spatial)};
  return AsResultOf(
      b, *op, SumOfProducts(b, type, dims, windows, weights, Join(tap_axes, Dims{input_axis})));
}

// This is the gradient of a grouped convolution's filter, so the groups are what lies together in
// memory, and the input features are the major axis.
Op LowerBatchGroups(Builder& b, Op op) {
  const auto& spec = op->get<hlo::ConvolutionSpec>();
  const int64_t groups = spec.batch_groups;
  const Dims order = Join({spec.input_feature}, spec.input_spatial, Dims{spec.input_batch});
  const auto [x, filter, outputs, taps, batch, inputs, features] =
      PartsOf(b, op, b.Transpose(op->operand(0), order), groups);
  const int64_t spatial = std::ssize(taps);

  // The products are [input, taps..., batch, outputs..., group, feature].
  const Dims dims = Join({inputs}, taps, Dims{batch}, outputs, Dims{groups, features});
  const int64_t group_axis = 2 + 2 * spatial;
  const Dims tap_axes = Sequence(spatial, 1);
  const Factor windows = {
      b.Reshape(x, Join({inputs}, outputs, Dims{groups, batch}, taps)),
      Join({0}, Sequence(spatial, 2 + spatial), Dims{group_axis, 1 + spatial}, tap_axes)};
  const Factor weights = {b.Reshape(filter, Join(taps, Dims{inputs, groups, features})),
                          Join(tap_axes, Dims{0, group_axis, group_axis + 1})};
  return AsResultOf(
      b, *op,
      SumOfProducts(b, AccumulatorType(*op), dims, windows, weights, Sequence(1 + spatial)));
}

Op LowerReduceWindow(Builder& b, Op op) {
  const size_t count = op->operands.size() / 2;
  const int64_t rank = op->operand(0)->rank();
  const Dims& dims = ResultDims(*op);
  std::vector<Op> operands = op->operands;
  Dims summed = Sequence(rank, rank);
  for (size_t i = 0; i < count; ++i) {
    Op init = operands[count + i];
    if (Product(dims) == 0) {
      operands[i] = b.Broadcast(init, Join(dims, Dims(rank, 1)), {});
      continue;
    }
    hlo::Window window = op->get<hlo::Window>();
    Op padded = PadForWindow(b, operands[i], IdentityFor(b, *op->called[0], init), window);
    operands[i] = b.Make(Opcode::kWindows, {padded}, window);
    // Lanes run along the results, unless the window is the longer on the minor axis.
    if (rank > 0 && dims.back() >= window.dims.back().size) {
      operands[i] = b.Transpose(operands[i], Join(Sequence(rank, rank), Sequence(rank)));
      summed = Sequence(rank);
    }
  }
  return b.Make(Opcode::kReduce, operands, hlo::Dimensions{summed}, op->called);
}

// The integers that hold exactly a narrow type's bits.
ElementType BitsType(ElementType type) {
  if (BitWidth(type) >= 8) return UnsignedType(BitWidth(type));
  return BitWidth(type) == 4 ? ElementType::kU4 : ElementType::kU2;
}

// Elements narrower than a byte are stored one to a byte, but are packed in the wider type.
Op LowerPackedBitcast(Builder& b, Op op) {
  Op x = b.BitcastConvert(op->operand(0), BitsType(op->operand(0)->type()));
  const bool packs = x->rank() > op->rank();
  Op parts = packs ? x : op;
  const ElementType whole = BitsType(packs ? op->type() : x->type());
  const int64_t axis = parts->rank() - 1;
  Op shifts = b.Multiply(b.Iota(whole, parts->dims(), axis),
                         b.IntegerSplat(whole, BitWidth(parts->type()), parts->dims()));
  Op bits = packs ? b.Reduce(b.Make(Opcode::kShiftLeft, {b.Convert(x, whole), shifts}),
                             b.IntegerSplat(whole, 0), {axis}, Opcode::kOr)
                  : b.Convert(b.Make(Opcode::kShiftRightLogical,
                                     {b.Broadcast(x, op->dims(), Sequence(axis)), shifts}),
                              BitsType(op->type()));
  return b.BitcastConvert(bits, op->type());
}

}  // namespace

absl::StatusOr<bool> LowerToReductions(hlo::Module& module, const Job& job) {
  const auto with_fixed_weights = ProductsWithFixedWeights(module, job.target);
  return RewriteSteps(module, [&](Builder& b, Op op) -> Op {
    if (op->opcode == Opcode::kDot)
      return LowerDot(b, op, with_fixed_weights.contains(op), job.target);
    if (op->opcode == Opcode::kConvolution) {
      return op->get<hlo::ConvolutionSpec>().batch_groups > 1 ? LowerBatchGroups(b, op)
                                                              : LowerConvolution(b, op, job.target);
    }
    if (op->opcode == Opcode::kReduceWindow && !IsBlockScan(*op)) return LowerReduceWindow(b, op);
    const bool packed = op->opcode == Opcode::kBitcastConvert && IsAlias(*op) &&
                        std::min(BitWidth(op->type()), BitWidth(op->operand(0)->type())) < 8;
    return packed ? LowerPackedBitcast(b, op) : nullptr;
  });
}

}  // namespace tensord::compiler
