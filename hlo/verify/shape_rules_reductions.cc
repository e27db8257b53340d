// Shape rules of the ops that combine or order many elements.
#include <cmath>
#include <limits>
#include <utility>

#include "hlo/verify/shape_rules.h"

namespace tensord::hlo::rules {
namespace {

// The operands are arrays of equal sizes, and then an initial value for each.
Inferred ReductionShape(const Instruction& op, const Dims& result_dims) {
  TD_REQUIRE(op.operands.size() % 2 == 0,
             "expected arrays and an initial value for each, got %d operands", op.operands.size());
  const size_t count = op.operands.size() / 2;
  std::vector<Shape> results;
  for (size_t i = 0; i < count; ++i) {
    const ElementType type = op.operand(i)->type();
    TD_RETURN_IF_ERROR(CheckOperand(op, i, Shape(type, op.operand(0)->dims())));
    TD_RETURN_IF_ERROR(CheckOperand(op, count + i, ScalarShape(type)));
    results.emplace_back(type, result_dims);
  }
  TD_RETURN_IF_ERROR(CheckCombiner(*op.called[0], std::span(op.operands).first(count)));
  return TupleUnlessSingle(std::move(results));
}

}  // namespace

Inferred ReduceShape(const Instruction& op) {
  const Shape& from = op.operand(0)->shape;
  TD_RETURN_IF_ERROR(CheckAxes("dimensions", op.dimensions(), from.rank()));
  return ReductionShape(op, Pick(from.dims(), OtherDimensions(from.rank(), op.dimensions())));
}

Inferred ReduceWindowShape(const Instruction& op) {
  TD_ASSIGN_OR_RETURN(const Dims dims, WindowCounts(op.operand(0)->shape, op.get<Window>()));
  return ReductionShape(op, dims);
}

Inferred SelectAndScatterShape(const Instruction& op) {
  const Shape& operand = op.operand(0)->shape;
  const Shape scalar = ScalarShape(operand.element_type());
  TD_ASSIGN_OR_RETURN(Dims dims, WindowCounts(operand, op.get<Window>()));
  TD_RETURN_IF_ERROR(CheckOperand(op, 1, Shape(operand.element_type(), std::move(dims))));
  TD_RETURN_IF_ERROR(CheckOperand(op, 2, scalar));
  TD_RETURN_IF_ERROR(
      CheckSignature(*op.called[0], {scalar, scalar}, ScalarShape(ElementType::kPred)));
  TD_RETURN_IF_ERROR(CheckSignature(*op.called[1], {scalar, scalar}, scalar));
  return operand;
}

Inferred SortShape(const Instruction& op) {
  TD_RETURN_IF_ERROR(CheckAxis("dimensions", op.get<SortSpec>().dimension, op.operand(0)->rank()));
  std::vector<Shape> results;
  std::vector<Shape> pairs;
  for (size_t i = 0; i < op.operands.size(); ++i) {
    results.emplace_back(op.operand(i)->type(), op.operand(0)->dims());
    TD_RETURN_IF_ERROR(CheckOperand(op, i, results.back()));
    pairs.insert(pairs.end(), 2, ScalarShape(op.operand(i)->type()));
  }
  TD_RETURN_IF_ERROR(CheckSignature(*op.called[0], pairs, ScalarShape(ElementType::kPred)));
  return TupleUnlessSingle(std::move(results));
}

Inferred SortKeysShape(const Instruction& op) {
  const Shape& keys = op.operand(0)->shape;
  TD_REQUIRE(keys.element_type() == ElementType::kU64 && keys.rank() > 0 &&
                 keys.dims().back() <= int64_t{1} << 32,
             "operand 0: expected rows of at most 2^32 u64 keys, got %s", Excerpt(keys));
  return keys;
}

Inferred TopKShape(const Instruction& op) {
  const Shape& from = op.operand(0)->shape;
  const int64_t k = op.get<TopKSpec>().k;
  TD_REQUIRE(from.rank() > 0 && from.dims().back() <= std::numeric_limits<int32_t>::max(),
             "operand 0: expected rows of fewer than 2^31 elements, got %s", Excerpt(from));
  TD_REQUIRE(k >= 0 && k <= from.dims().back(), "k: expected 0 to %d, got %d", from.dims().back(),
             k);
  Dims dims = from.dims();
  dims.back() = k;
  return Shape::Tuple({Shape(from.element_type(), dims), Shape(ElementType::kS32, dims)});
}

Inferred BatchNormShape(const Instruction& op) {
  const Shape& x = op.operand(0)->shape;
  const auto [epsilon, feature_index] = op.get<BatchNormSpec>();
  TD_REQUIRE(!std::isnan(epsilon), "epsilon: expected a number, got NaN");
  TD_RETURN_IF_ERROR(CheckAxis("feature_index", feature_index, x.rank()));
  const Shape features(x.element_type(), {x.dim(feature_index)});
  for (size_t i = 1; i < op.operands.size(); ++i) {
    const bool is_gradient = op.opcode == Opcode::kBatchNormGrad && i == 4;
    TD_RETURN_IF_ERROR(CheckOperand(op, i, is_gradient ? x : features));
  }
  return op.opcode == Opcode::kBatchNormInference ? x : Shape::Tuple({x, features, features});
}

}  // namespace tensord::hlo::rules
