#include <cmath>
#include <limits>

#include "compiler/index/op_facts.h"
#include "compiler/passes/rules.h"
#include "core/array/float_format.h"

namespace tensord::compiler {
namespace {

using hlo::Builder;
using hlo::Op;
using hlo::Opcode;

// op(x, value) is x.
struct RightIdentity {
  Opcode opcode;
  double value;
  bool (*applies)(ElementType) = nullptr;
};

constexpr double kInf = std::numeric_limits<double>::infinity();
constexpr auto kIsPred = [](ElementType type) { return type == ElementType::kPred; };

constexpr RightIdentity kIdentities[] = {
    {Opcode::kAdd, -0.0},  // For floats, -0.0 + 0.0 is +0.0.
    {Opcode::kSubtract, 0},   {Opcode::kMultiply, 1},     {Opcode::kSummedProduct, 1},
    {Opcode::kDivide, 1},     {Opcode::kPower, 1},        {Opcode::kMaximum, -kInf},
    {Opcode::kMinimum, kInf}, {Opcode::kAnd, 1, kIsPred}, {Opcode::kOr, 0},
    {Opcode::kXor, 0},        {Opcode::kShiftLeft, 0},    {Opcode::kShiftRightLogical, 0},
};

Op DropIdentity(Op op) {
  for (const auto& [opcode, value, applies] : kIdentities) {
    if (opcode != op->opcode || (applies != nullptr && !applies(op->type()))) continue;
    if (IsSplatOf(*op->operand(1), value)) return op->operand(0);
    if (Has(opcode, hlo::kCommutative) && IsSplatOf(*op->operand(0), value)) return op->operand(1);
  }
  return nullptr;
}

bool HoldsExactly(ElementType wide, ElementType narrow) {
  if (IsFloat(wide) && IsFloat(narrow))
    return ByteWidth(wide) >= 4 && BitWidth(wide) > BitWidth(narrow);
  return IsInteger(wide) && IsInteger(narrow) && BitWidth(wide) >= BitWidth(narrow);
}

Op SimplifyConvert(Op op) {
  Op x = op->operand(0);
  if (x->type() == op->type()) return x;
  const bool returns = x->opcode == Opcode::kConvert && x->operand(0)->type() == op->type();
  return returns && HoldsExactly(x->type(), op->type()) ? x->operand(0) : nullptr;
}

Op SimplifySelect(Op op) {
  if (op->operand(1) == op->operand(2)) return op->operand(1);
  const std::optional<int64_t> predicate = IntegerSplat(*op->operand(0));
  return predicate ? op->operand(*predicate != 0 ? 1 : 2) : nullptr;
}

Op SimplifyElementwise(Builder& b, Op op) {
  if (Op operand = DropIdentity(op)) return operand;
  Op x = op->operand(0);
  switch (op->opcode) {
    case Opcode::kNegate:
    case Opcode::kNot:
      return x->opcode == op->opcode ? x->operand(0) : nullptr;
    case Opcode::kPower:
      return IsSplatOf(*op->operand(1), 2) ? b.Multiply(x, x) : nullptr;
    case Opcode::kConvert:
      return SimplifyConvert(op);
    case Opcode::kSelect:
      return SimplifySelect(op);
    default:
      return nullptr;
  }
}

}  // namespace

Op ApplyArithmeticRules(Builder& b, Op op) {
  Op simpler = Has(op->opcode, hlo::kElementwise) ? SimplifyElementwise(b, op) : nullptr;
  // An op between a product and a sum makes the product round, even one that changes nothing.
  const bool exposes_product = simpler != nullptr && simpler->opcode == Opcode::kMultiply &&
                               MayFuseProducts(simpler->type()) && op->opcode != Opcode::kPower;
  return exposes_product ? nullptr : simpler;
}

}  // namespace tensord::compiler
