// Shape rules of tuples, calls, control flow and collectives.
#include <utility>

#include "hlo/shape_rules.h"

namespace tensord::hlo::rules {
namespace {

std::vector<Shape> OperandShapes(const Instruction& op) {
  std::vector<Shape> shapes;
  shapes.reserve(op.operands.size());
  for (const Instruction* operand : op.operands) shapes.push_back(operand->shape);
  return shapes;
}

}  // namespace

Inferred StatedShape(const Instruction& op) { return op.shape; }

Inferred FirstOperandShape(const Instruction& op) { return op.operand(0)->shape; }

Inferred TokenShape(const Instruction& /*op*/) { return Shape::Token(); }

Inferred TupleShape(const Instruction& op) { return Shape::Tuple(OperandShapes(op)); }

Inferred TupleElementShape(const Instruction& op) {
  const Shape& tuple = op.operand(0)->shape;
  TD_REQUIRE(tuple.is_tuple(), "operand 0: expected a tuple, got %s", Excerpt(tuple));
  TD_REQUIRE(op.number() >= 0 && op.number() < std::ssize(tuple.elements()),
             "index %d is out of range for %s", op.number(), Excerpt(tuple));
  return tuple.elements()[op.number()];
}

Inferred CallShape(const Instruction& op) {
  const Computation& callee = *op.called[0];
  TD_REQUIRE(op.operands.size() == callee.parameters.size(),
             "operands for computation '%s': expected %d, got %d", Excerpt(callee.name),
             callee.parameters.size(), op.operands.size());
  for (size_t i = 0; i < op.operands.size(); ++i) {
    TD_RETURN_IF_ERROR(CheckOperand(op, i, callee.parameters[i]->shape));
  }
  return callee.root->shape;
}

Inferred WhileShape(const Instruction& op) {
  const std::vector<Shape> state = OperandShapes(op);
  TD_RETURN_IF_ERROR(CheckSignature(*op.called[0], state, ScalarShape(ElementType::kPred)));
  TD_RETURN_IF_ERROR(CheckSignature(*op.called[1], state, state[0]));
  return state[0];
}

Inferred ConditionalShape(const Instruction& op) {
  TD_REQUIRE(!op.called.empty(), "expected at least one branch, got none");
  TD_RETURN_IF_ERROR(CheckCount("operands, a selector and one for each branch", op.operands.size(),
                                std::ssize(op.called) + 1));
  const bool by_pred = op.operand(0)->type() == ElementType::kPred && op.called.size() == 2;
  TD_RETURN_IF_ERROR(
      CheckOperand(op, 0, ScalarShape(by_pred ? ElementType::kPred : ElementType::kS32)));
  const Shape& result = op.called[0]->root->shape;
  for (size_t i = 0; i < op.called.size(); ++i) {
    TD_RETURN_IF_ERROR(CheckSignature(*op.called[i], {op.operand(i + 1)->shape}, result));
  }
  return result;
}

// With one participant, each result is its operand.
Inferred CollectiveShape(const Instruction& op) {
  const std::optional<int64_t>& dimension = op.get<CollectiveSpec>().dimension;
  if (dimension.has_value()) {
    for (const Instruction* operand : op.operands) {
      TD_RETURN_IF_ERROR(CheckAxis("dimensions", *dimension, operand->rank()));
    }
  }
  if (!op.called.empty()) {
    TD_RETURN_IF_ERROR(CheckCount("called computations", op.called.size(), 1));
    TD_RETURN_IF_ERROR(CheckCombiner(*op.called[0], std::span(op.operands).first(1)));
  }
  if (op.shape.elements().size() == 1) return TupleShape(op);
  return TupleUnlessSingle(OperandShapes(op));
}

}  // namespace tensord::hlo::rules
