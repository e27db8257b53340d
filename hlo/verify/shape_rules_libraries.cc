// Shape rules of the products that the compiler hands to libraries.
#include "hlo/verify/shape_rules.h"
#include "tensord/strided_view.h"

namespace tensord::hlo::rules {
namespace {

absl::Status CheckMatrices(const Instruction& op, int64_t index, const MatrixLayout& layout,
                           const Dims& dims) {
  const Shape& stored = op.operand(index)->shape;
  const StridedView view = {dims, layout.strides, layout.offset};
  TD_REQUIRE(view.Validate(stored.element_count()).ok(),
             "operand %d: its matrices do not lie within %s", index, Excerpt(stored));
  return absl::OkStatus();
}

// The result's last two sizes are m and n.
absl::Status CheckFactors(const Instruction& op, const MatrixProductSpec& spec, const Dims& batch) {
  const auto sizes = op.dims().end();
  TD_RETURN_IF_ERROR(CheckMatrices(op, 0, spec.lhs, Concatenated(batch, {sizes[-2], spec.depth})));
  return CheckMatrices(op, 1, spec.rhs, Concatenated(batch, {spec.depth, sizes[-1]}));
}

// `further` operands follow those of the epilogue.
absl::Status CheckEpilogue(const Instruction& op, const EpilogueSpec& epilogue, int64_t further) {
  TD_RETURN_IF_ERROR(CheckStatedArray(op));
  TD_REQUIRE(op.rank() >= 2, "expected at least a matrix, got %s", Excerpt(op.shape));
  const int64_t addend = epilogue.has_bias ? 3 : 2;
  TD_RETURN_IF_ERROR(
      CheckCount("operands", op.operands.size(), addend + (epilogue.has_addend ? 1 : 0) + further));
  if (epilogue.has_bias) {
    TD_RETURN_IF_ERROR(CheckOperand(op, 2, Shape(op.type(), {op.dims().back()})));
  }
  return epilogue.has_addend ? CheckOperand(op, addend, op.shape) : absl::OkStatus();
}

}  // namespace

Inferred GemmShape(const Instruction& op) {
  const auto& spec = op.get<GemmSpec>();
  const int64_t scales = spec.scales == GemmSpec::Scales::kNone ? 0 : 2;
  TD_RETURN_IF_ERROR(CheckEpilogue(op, spec.epilogue, scales));
  TD_RETURN_IF_ERROR(CheckFactors(op, spec.product, Dims(op.dims().begin(), op.dims().end() - 2)));
  for (int64_t i = -scales; i < 0; ++i) {
    const Dims dims = spec.scales == GemmSpec::Scales::kVectors ? Dims{op.dims().end()[i]} : Dims();
    TD_RETURN_IF_ERROR(
        CheckOperand(op, std::ssize(op.operands) + i, Shape(ElementType::kF32, dims)));
  }
  return op.shape;
}

Inferred RaggedGemmShape(const Instruction& op) {
  const auto& spec = op.get<RaggedGemmSpec>();
  TD_RETURN_IF_ERROR(CheckStatedArray(op));
  // A fifth operand says which row of the first each row of the product takes.
  const bool picks_rows = spec.over_rows && op.operands.size() > 4;
  TD_RETURN_IF_ERROR(CheckCount("operands", op.operands.size(), picks_rows ? 5 : 4));
  TD_RETURN_IF_ERROR(CheckCount("rank of the result", op.rank(), spec.over_rows ? 2 : 3));
  const Dims groups = {spec.over_rows ? op.operand(2)->shape.element_count() : op.dims()[0]};
  for (const int64_t bounds : {2, 3}) {
    TD_RETURN_IF_ERROR(CheckOperand(op, bounds, Shape(ElementType::kS32, groups)));
  }
  Instruction product = {op.opcode, op.shape, op.operands};
  if (picks_rows) {
    TD_RETURN_IF_ERROR(CheckOperand(op, 4, Shape(ElementType::kS32, {op.dims()[0]})));
    TD_RETURN_IF_ERROR(CheckCount("rank of the rows", op.operand(0)->rank(), 2));
    product.shape = Shape(op.type(), {op.operand(0)->dims()[0], op.dims()[1]});
  }
  TD_RETURN_IF_ERROR(CheckFactors(product, spec.product, groups));
  return op.shape;
}

Inferred RoutineShape(const Instruction& op) {
  TD_RETURN_IF_ERROR(Validate(op.get<Routine>()));
  std::vector<Shape> operands;
  std::vector<Shape> results;
  for (const RoutineArray& array : ArraysOf(op.get<Routine>())) {
    if (array.access != RoutineArray::Access::kWritten) operands.push_back(array.AsReals());
    if (array.access != RoutineArray::Access::kRead) results.push_back(array.AsReals());
  }
  TD_RETURN_IF_ERROR(CheckCount("operands", op.operands.size(), std::ssize(operands)));
  for (int64_t i = 0; i < std::ssize(operands); ++i) {
    TD_RETURN_IF_ERROR(CheckOperand(op, i, operands[i]));
  }
  return Shape::Tuple(results);
}

Inferred LibraryConvolutionShape(const Instruction& op) {
  const auto& spec = op.get<LibraryConvolutionSpec>();
  TD_RETURN_IF_ERROR(CheckEpilogue(op, spec.epilogue, 0));
  return ConvolutionShape(
      {Opcode::kConvolution, op.shape, {op.operand(0), op.operand(1)}, spec.convolution});
}

Inferred LibraryAttentionShape(const Instruction& op) {
  const auto& spec = op.get<LibraryAttentionSpec>();
  TD_RETURN_IF_ERROR(CheckStatedArray(op));
  TD_RETURN_IF_ERROR(CheckCount("sizes of the query", spec.query_dims.size(), 4));
  TD_RETURN_IF_ERROR(CheckCount("sizes of the values", spec.value_dims.size(), 4));
  Dims key_dims = spec.value_dims;
  Dims result_dims = spec.query_dims;
  std::swap(key_dims.back(), result_dims.back());
  TD_RETURN_IF_ERROR(CheckMatrices(op, 0, spec.query, spec.query_dims));
  TD_RETURN_IF_ERROR(CheckMatrices(op, 1, spec.key, key_dims));
  TD_RETURN_IF_ERROR(CheckMatrices(op, 2, spec.value, spec.value_dims));
  const StridedView result = {result_dims, spec.result_strides};
  TD_REQUIRE(result.Validate(op.shape.element_count()).ok(), "its results do not lie within %s",
             Excerpt(op.shape));
  return op.shape;
}

}  // namespace tensord::hlo::rules
