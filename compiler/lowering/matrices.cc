#include "compiler/lowering/matrices.h"

#include <algorithm>
#include <cstdlib>

#include "compiler/index/dims.h"
#include "compiler/lowering/lowering.h"

namespace tensord::compiler {

using hlo::Builder;
using hlo::Op;
using hlo::Opcode;

namespace {

DotOperand OperandOf(Op value, const Dims& batch, const Dims& contracting) {
  return {value, batch, Complement(Join(batch, contracting), value->rank()), contracting};
}

}  // namespace

DotOperand LeftOf(const hlo::Instruction& dot) {
  const auto& spec = dot.get<hlo::DotSpec>();
  return OperandOf(dot.operand(0), spec.lhs_batch, spec.lhs_contracting);
}

DotOperand RightOf(const hlo::Instruction& dot) {
  const auto& spec = dot.get<hlo::DotSpec>();
  return OperandOf(dot.operand(1), spec.rhs_batch, spec.rhs_contracting);
}

int64_t DotOperand::FreeSize() const { return Product(Pick(value->dims(), free)); }

int64_t DotOperand::ContractedSize() const { return Product(Pick(value->dims(), contracting)); }

Dims DotOperand::MemoryOrder() const {
  const Dims strides = ViewsOf(value).back().view.strides;
  Dims order = Sequence(value->rank());
  // Broadcast axes and ones count as the most major.
  std::ranges::sort(order, std::greater(), [&](int64_t axis) {
    return std::pair(static_cast<uint64_t>(std::abs(strides[axis]) - 1), -axis);
  });
  return order;
}

Op DotOperand::AsMatrices(Builder& b, const Dims& batch_dims, bool right) const {
  bool free_is_minor = right;
  for (const int64_t axis : MemoryOrder()) {
    if (!Contains(batch, axis)) free_is_minor = Contains(free, axis);
  }
  Op stored = free_is_minor ? b.Reshape(b.Transpose(value, Join(batch, contracting, free)),
                                        Join(batch_dims, Dims{ContractedSize(), FreeSize()}))
                            : b.Reshape(b.Transpose(value, Join(batch, free, contracting)),
                                        Join(batch_dims, Dims{FreeSize(), ContractedSize()}));
  if (free_is_minor == right) return stored;
  const int64_t rank = std::ssize(batch_dims);
  return b.Transpose(stored, Join(Sequence(rank), Dims{rank + 1, rank}));
}

ElementType AccumulatorType(const hlo::Instruction& op) {
  const ElementType types[] = {op.type(), op.operand(0)->type(), op.operand(1)->type()};
  if (std::ranges::none_of(types, IsFloat)) return op.type();
  return std::ranges::count(types, ElementType::kF64) > 0 ? ElementType::kF64 : ElementType::kF32;
}

Op FeaturesLast(Builder& b, const hlo::Instruction& convolution) {
  const auto& spec = convolution.get<hlo::ConvolutionSpec>();
  return b.Transpose(convolution.operand(0),
                     Join({spec.input_batch}, spec.input_spatial, Dims{spec.input_feature}));
}

Op FilterOutputsLast(Builder& b, const hlo::Instruction& convolution) {
  const auto& spec = convolution.get<hlo::ConvolutionSpec>();
  Dims reversed = Sequence(std::ssize(spec.window.dims));
  std::erase_if(reversed, [&](int64_t axis) { return !spec.window.dims[axis].reversed; });
  const Dims order =
      Join(spec.kernel_spatial, Dims{spec.kernel_input_feature, spec.kernel_output_feature});
  return b.Reverse(b.Transpose(convolution.operand(1), order), reversed);
}

Op AsResultOf(Builder& b, const hlo::Instruction& convolution, Op features_last) {
  const auto& spec = convolution.get<hlo::ConvolutionSpec>();
  const Dims order = Join({spec.output_batch}, spec.output_spatial, Dims{spec.output_feature});
  Op result =
      b.Reshape(b.Convert(features_last, convolution.type()), Pick(convolution.dims(), order));
  return b.Transpose(result, Inverse(order));
}

Op PadForWindow(Builder& b, Op x, Op value, hlo::Window& window) {
  hlo::Padding padding;
  for (hlo::WindowDimension& dimension : window.dims) {
    padding.low.push_back(std::exchange(dimension.padding_low, 0));
    padding.high.push_back(std::exchange(dimension.padding_high, 0));
    padding.interior.push_back(std::exchange(dimension.base_dilation, 1) - 1);
    dimension.reversed = false;
  }
  return b.Pad(x, value, padding);
}

hlo::Window WithBatchAndFeature(hlo::Window window) {
  window.dims.emplace(window.dims.begin());
  window.dims.emplace_back();
  return window;
}

absl::flat_hash_map<Op, int> CountUses(const hlo::Module& module) {
  absl::flat_hash_map<Op, int> uses;
  for (const hlo::Computation* computation : module.CalleesFirst()) {
    for (const auto& op : computation->instructions) {
      for (Op operand : op->operands) ++uses[operand];
    }
  }
  return uses;
}

absl::StatusOr<bool> ConvolutionsToDots(hlo::Module& module, const Job& /*job*/) {
  return Rewrite(module, [](Builder& b, Op op) -> Op {
    if (op->opcode != Opcode::kConvolution) return nullptr;
    const auto& spec = op->get<hlo::ConvolutionSpec>();
    if (spec.feature_groups != 1 || spec.batch_groups != 1 ||
        !std::ranges::all_of(spec.window.dims, [](const auto& axis) { return axis.size == 1; })) {
      return nullptr;
    }
    hlo::Window window = WithBatchAndFeature(spec.window);
    Op x = PadForWindow(b, FeaturesLast(b, *op), b.Splat(op->operand(0)->type(), 0), window);
    for (int64_t axis = 0; axis < x->rank(); ++axis) {
      x = b.SliceInDim(x, axis, 0, x->dims()[axis], window.dims[axis].stride);
    }
    Op filter = FilterOutputsLast(b, *op);
    Dims dims = x->dims();
    filter = b.Reshape(filter, {dims.back(), filter->dims().back()});
    dims.back() = filter->dims().back();
    const hlo::DotSpec product = {{}, {}, {x->rank() - 1}, {0}, spec.precision};
    return AsResultOf(b, *op,
                      b.MakeWithShape(Opcode::kDot, Shape(op->type(), dims), {x, filter}, product));
  });
}

absl::StatusOr<bool> OrientDots(hlo::Module& module, const Job& /*job*/) {
  auto uses = CountUses(module);
  return Rewrite(module, [&](Builder& b, Op op) -> Op {
    if (op->opcode != Opcode::kTranspose) return nullptr;
    Op dot = op->operand(0);
    if (dot->opcode != Opcode::kDot || uses[dot] != 1 || Product(op->dims()) <= 1) return nullptr;
    const auto& spec = dot->get<hlo::DotSpec>();
    const int64_t batch = std::ssize(spec.lhs_batch);
    const int64_t left = std::ssize(LeftOf(*dot).free);
    const int64_t minor = op->dimensions()[RealAxes(op->dims()).back()];
    if (minor < batch || minor >= batch + left) return nullptr;

    const Dims order = Join(Sequence(batch), Sequence(dot->rank() - batch - left, batch + left),
                            Sequence(left, batch));
    Op swapped = b.MakeWithShape(Opcode::kDot, Shape(dot->type(), Pick(dot->dims(), order)),
                                 {dot->operand(1), dot->operand(0)},
                                 hlo::DotSpec{spec.rhs_batch, spec.lhs_batch, spec.rhs_contracting,
                                              spec.lhs_contracting, spec.precision});
    swapped->name = dot->name;
    return b.Transpose(swapped, Pick(Inverse(order), op->dimensions()));
  });
}

}  // namespace tensord::compiler
