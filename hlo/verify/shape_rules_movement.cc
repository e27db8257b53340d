// Shape rules of the ops that move elements without computing.
#include <algorithm>
#include <utility>

#include "hlo/verify/shape_rules.h"

namespace tensord::hlo::rules {
namespace {

int StoredBits(ElementType type) { return type == ElementType::kPred ? 8 : BitWidth(type); }

absl::Status CheckStartIndices(const Instruction& op, int64_t first) {
  TD_RETURN_IF_ERROR(CheckCount("operands, with a scalar index for each dimension",
                                op.operands.size(), first + op.operand(0)->rank()));
  for (size_t i = first; i < op.operands.size(); ++i) {
    TD_REQUIRE(op.operand(i)->rank() == 0 && IsInteger(op.operand(i)->type()),
               "operand %d: expected a scalar integer, got %s", i, Excerpt(op.operand(i)->shape));
  }
  return absl::OkStatus();
}

}  // namespace

Inferred BitcastShape(const Instruction& op) {
  TD_RETURN_IF_ERROR(CheckStatedArray(op));
  const Shape& from = op.operand(0)->shape;
  TD_REQUIRE(from.byte_size() == op.shape.byte_size() &&
                 std::min(StoredBits(from.element_type()), 8) == std::min(StoredBits(op.type()), 8),
             "%s and %s differ in size", Excerpt(from), Excerpt(op.shape));
  return op.shape;
}

Inferred BitcastConvertShape(const Instruction& op) {
  TD_RETURN_IF_ERROR(CheckStatedArray(op));
  const int from = StoredBits(op.operand(0)->type());
  const int to = StoredBits(op.type());
  Dims dims = op.operand(0)->dims();
  if (from > to) dims.push_back(from / to);
  if (from < to) {
    TD_REQUIRE(!dims.empty() && dims.back() == to / from,
               "operand 0: expected a last dimension of size %d, got %s", to / from,
               Excerpt(op.operand(0)->shape));
    dims.pop_back();
  }
  return Shape(op.type(), std::move(dims));
}

Inferred BroadcastShape(const Instruction& op) {
  TD_RETURN_IF_ERROR(CheckStatedArray(op));
  const Shape& from = op.operand(0)->shape;
  TD_RETURN_IF_ERROR(CheckCount("dimensions", op.dimensions().size(), from.rank()));
  TD_RETURN_IF_ERROR(CheckAxes("dimensions", op.dimensions(), op.rank()));
  for (int64_t axis = 0; axis < from.rank(); ++axis) {
    TD_REQUIRE(from.dim(axis) == 1 || from.dim(axis) == op.shape.dim(op.dimensions()[axis]),
               "dimension %d of %s does not match dimension %d of %s", axis, Excerpt(from),
               op.dimensions()[axis], Excerpt(op.shape));
  }
  return Shape(from.element_type(), op.dims());
}

Inferred ReshapeShape(const Instruction& op) {
  TD_RETURN_IF_ERROR(CheckStatedArray(op));
  const Shape& from = op.operand(0)->shape;
  TD_REQUIRE(from.element_count() == op.shape.element_count(), "%s has %d elements, but %s has %d",
             Excerpt(from), from.element_count(), Excerpt(op.shape), op.shape.element_count());
  return Shape(from.element_type(), op.dims());
}

Inferred TransposeShape(const Instruction& op) {
  const Shape& from = op.operand(0)->shape;
  TD_RETURN_IF_ERROR(CheckCount("dimensions", op.dimensions().size(), from.rank()));
  TD_RETURN_IF_ERROR(CheckAxes("dimensions", op.dimensions(), from.rank()));
  return Shape(from.element_type(), Pick(from.dims(), op.dimensions()));
}

Inferred ReverseShape(const Instruction& op) {
  TD_RETURN_IF_ERROR(CheckAxes("dimensions", op.dimensions(), op.operand(0)->rank()));
  return op.operand(0)->shape;
}

Inferred SliceShape(const Instruction& op) {
  const Shape& from = op.operand(0)->shape;
  const auto& [starts, limits, strides] = op.get<SliceBounds>();
  for (const Dims* bounds : {&starts, &limits, &strides}) {
    TD_RETURN_IF_ERROR(CheckCount("sliced dimensions", bounds->size(), from.rank()));
  }
  Dims dims(from.rank());
  for (int64_t axis = 0; axis < from.rank(); ++axis) {
    TD_REQUIRE(0 <= starts[axis] && starts[axis] <= limits[axis] && limits[axis] <= from.dim(axis),
               "[%d:%d] is not a range within dimension %d of %s", starts[axis], limits[axis], axis,
               Excerpt(from));
    TD_RETURN_IF_ERROR(CheckDistance("stride", strides[axis], 1, from, axis));
    dims[axis] = (limits[axis] - starts[axis] + strides[axis] - 1) / strides[axis];
  }
  return Shape(from.element_type(), std::move(dims));
}

Inferred PadShape(const Instruction& op) {
  const Shape& from = op.operand(0)->shape;
  TD_RETURN_IF_ERROR(CheckOperand(op, 1, ScalarShape(from.element_type())));
  TD_ASSIGN_OR_RETURN(Dims dims, PaddedDims(from, op.get<Padding>()));
  return Shape(from.element_type(), std::move(dims));
}

Inferred ConcatenateShape(const Instruction& op) {
  const Shape& first = op.operand(0)->shape;
  const int64_t axis = op.number();
  TD_RETURN_IF_ERROR(CheckAxis("dimensions", axis, first.rank()));
  Dims dims = first.dims();
  int64_t total = 0;
  for (size_t i = 0; i < op.operands.size(); ++i) {
    if (op.operand(i)->rank() == first.rank()) dims[axis] = op.operand(i)->dims()[axis];
    TD_RETURN_IF_ERROR(CheckOperand(op, i, Shape(first.element_type(), dims)));
    total += dims[axis];
    TD_REQUIRE(total <= kMaxExtent, "the result is larger than 2^60 bytes");
  }
  dims[axis] = total;
  return Shape(first.element_type(), std::move(dims));
}

Inferred DynamicSliceShape(const Instruction& op) {
  const Dims& sizes = op.get<SliceSizes>().sizes;
  TD_RETURN_IF_ERROR(CheckStartIndices(op, 1));
  TD_RETURN_IF_ERROR(CheckFitsInside("dynamic_slice_sizes", sizes, op.operand(0)->shape));
  return Shape(op.operand(0)->type(), sizes);
}

Inferred DynamicUpdateSliceShape(const Instruction& op) {
  TD_RETURN_IF_ERROR(CheckStartIndices(op, 2));
  const Shape& target = op.operand(0)->shape;
  const Dims& sizes = op.operand(1)->dims();
  TD_RETURN_IF_ERROR(CheckOperand(op, 1, Shape(target.element_type(), sizes)));
  TD_RETURN_IF_ERROR(CheckFitsInside("the update's sizes", sizes, target));
  return target;
}

Inferred WindowsShape(const Instruction& op) {
  const auto& window = op.get<Window>();
  TD_ASSIGN_OR_RETURN(Dims dims, WindowCounts(op.operand(0)->shape, window));
  for (const WindowDimension& w : window.dims) {
    TD_REQUIRE(w.padding_low == 0 && w.padding_high == 0 && w.base_dilation == 1 && !w.reversed,
               "the window cannot have padding, lhs_dilate or reversal");
    dims.push_back(w.size);
  }
  return Shape(op.operand(0)->type(), std::move(dims));
}

}  // namespace tensord::hlo::rules
