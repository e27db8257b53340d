// Shape rules of the elementwise ops, and of those that make arrays out of nothing.
#include <limits>

#include "hlo/verify/shape_rules.h"

namespace tensord::hlo::rules {
namespace {

Inferred RetypedShape(const Instruction& op, ElementType type) {
  for (size_t i = 1; i < op.operands.size(); ++i) {
    TD_RETURN_IF_ERROR(CheckOperand(op, i, op.operand(0)->shape));
  }
  return Shape(type, op.operand(0)->dims());
}

absl::Status CheckOperandOrScalar(const Instruction& op, int64_t index, ElementType type,
                                  const Dims& dims) {
  return CheckOperand(op, index, Shape(type, op.operand(index)->rank() == 0 ? Dims() : dims));
}

}  // namespace

Inferred SameShape(const Instruction& op) { return RetypedShape(op, op.operand(0)->type()); }

Inferred RealPartShape(const Instruction& op) {
  return RetypedShape(op, RealPartType(op.operand(0)->type()));
}

Inferred PredicateShape(const Instruction& op) { return RetypedShape(op, ElementType::kPred); }

Inferred CompareShape(const Instruction& op) {
  const Direction direction = op.get<Comparison>().direction;
  TD_REQUIRE(!IsComplex(op.operand(0)->type()) || direction == Direction::kEq ||
                 direction == Direction::kNe,
             "complex numbers compare only with EQ or NE");
  return PredicateShape(op);
}

Inferred ComplexShape(const Instruction& op) {
  const ElementType part = op.operand(0)->type();
  TD_REQUIRE(part == ElementType::kF32 || part == ElementType::kF64,
             "operand 0: expected f32 or f64, got %s", Excerpt(op.operand(0)->shape));
  return RetypedShape(op, part == ElementType::kF32 ? ElementType::kC64 : ElementType::kC128);
}

Inferred ConvertShape(const Instruction& op) {
  TD_RETURN_IF_ERROR(CheckStatedArray(op));
  return RetypedShape(op, op.type());
}

Inferred ReducePrecisionShape(const Instruction& op) {
  constexpr int64_t kLargest = std::numeric_limits<int32_t>::max();
  const auto [exponent_bits, mantissa_bits] = op.get<ReducedPrecision>();
  TD_REQUIRE(exponent_bits >= 1 && exponent_bits <= kLargest,
             "exponent_bits: expected 1 to %d, got %d", kLargest, exponent_bits);
  TD_REQUIRE(mantissa_bits >= 0 && mantissa_bits <= kLargest,
             "mantissa_bits: expected 0 to %d, got %d", kLargest, mantissa_bits);
  return SameShape(op);
}

Inferred ClampShape(const Instruction& op) {
  const Instruction& x = *op.operand(1);
  TD_RETURN_IF_ERROR(CheckOperandOrScalar(op, 0, x.type(), x.dims()));
  TD_RETURN_IF_ERROR(CheckOperandOrScalar(op, 2, x.type(), x.dims()));
  return x.shape;
}

Inferred SelectShape(const Instruction& op) {
  const Instruction& x = *op.operand(1);
  TD_RETURN_IF_ERROR(CheckOperandOrScalar(op, 0, ElementType::kPred, x.dims()));
  TD_RETURN_IF_ERROR(CheckOperand(op, 2, x.shape));
  return x.shape;
}

Inferred MapShape(const Instruction& op) {
  const Dims& dims = op.operand(0)->dims();
  std::vector<Shape> scalars;
  for (size_t i = 0; i < op.operands.size(); ++i) {
    TD_RETURN_IF_ERROR(CheckOperand(op, i, Shape(op.operand(i)->type(), dims)));
    scalars.push_back(ScalarShape(op.operand(i)->type()));
  }
  const ElementType type = op.called[0]->root->type();
  TD_RETURN_IF_ERROR(CheckSignature(*op.called[0], scalars, ScalarShape(type)));
  return Shape(type, dims);
}

Inferred ConstantShape(const Instruction& op) {
  const Shape& shape = op.get<Literal>().shape();
  TD_REQUIRE(shape.layout().is_row_major(), "expected a row-major literal, got %s", Excerpt(shape));
  return shape;
}

Inferred IotaShape(const Instruction& op) {
  TD_RETURN_IF_ERROR(CheckStatedArray(op));
  TD_RETURN_IF_ERROR(CheckAxis("iota_dimension", op.number(), op.rank()));
  return op.shape;
}

Inferred DeviceIdShape(const Instruction& /*op*/) { return ScalarShape(ElementType::kU32); }

Inferred RngShape(const Instruction& op) {
  TD_RETURN_IF_ERROR(CheckStatedArray(op));
  TD_RETURN_IF_ERROR(CheckOperand(op, 0, ScalarShape(op.type())));
  TD_RETURN_IF_ERROR(CheckOperand(op, 1, ScalarShape(op.type())));
  const bool uniform = op.get<RngDistribution>() == RngDistribution::kUniform;
  TD_REQUIRE(uniform ? !IsComplex(op.type()) : IsFloat(op.type()),
             "the %s distribution cannot give %s", uniform ? "uniform" : "normal",
             Excerpt(op.shape));
  return op.shape;
}

Inferred RngBitGeneratorShape(const Instruction& op) {
  const Shape& state = op.operand(0)->shape;
  const bool wide = op.get<RngAlgorithm>() != RngAlgorithm::kThreeFry && state.dims() == Dims{3};
  TD_RETURN_IF_ERROR(CheckOperand(op, 0, Shape(ElementType::kU64, {wide ? 3 : 2})));
  const std::vector<Shape>& stated = op.shape.elements();
  TD_REQUIRE(stated.size() == 2 && stated[1].is_array(),
             "expected a tuple of the state and an array as the stated shape, got %s",
             Excerpt(op.shape));
  const ElementType type = stated[1].element_type();
  TD_REQUIRE(BitWidth(type) >= 8 && !IsComplex(type),
             "expected integers or floats of 8 to 64 bits as the result, got %s",
             Excerpt(stated[1]));
  return Shape::Tuple({state, stated[1]});
}

}  // namespace tensord::hlo::rules
