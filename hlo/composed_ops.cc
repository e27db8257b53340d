#include "hlo/composed_ops.h"

#include <numbers>

#include "core/status_macros.h"
#include "hlo/errors.h"

namespace tensord::hlo {
namespace {

absl::Status CheckComposedOperands(std::string_view name, const std::vector<Op>& operands) {
  const size_t arity = name == "fma" ? 3 : 1;
  TD_REQUIRE(operands.size() == arity, "%s: expected %d operands, got %d", AbslView(name), arity,
             operands.size());
  for (Op x : operands) {
    TD_REQUIRE(x->shape.is_array() && (IsFloat(x->type()) || IsComplex(x->type())) &&
                   EqualIgnoringLayout(x->shape, operands[0]->shape),
               "%s: expected floats or complex numbers of one shape, got %s", AbslView(name),
               Excerpt(x->shape));
  }
  return absl::OkStatus();
}

}  // namespace

bool IsComposedOp(std::string_view name) {
  return name == "exp2" || name == "log2" || name == "fma";
}

Op MakeComposed(Builder& b, std::string_view name, const std::vector<Op>& operands) {
  b.Update(CheckComposedOperands(name, operands));
  if (!b.status().ok()) return b.Tuple({});
  // The steps are wider than the result where they can be, so that it is in effect rounded once:
  // the logarithm of a power of two is then exact.
  const ElementType type = operands[0]->type();
  const ElementType wide = IsComplex(type)        ? ElementType::kC128
                           : BitWidth(type) >= 32 ? ElementType::kF64
                                                  : ElementType::kF32;
  if (name == "exp2") {
    return b.Make(Opcode::kPower, {b.SplatLike(operands[0], 2), operands[0]});
  }
  Op x = b.Convert(operands[0], wide);
  if (name == "log2") {
    return b.Convert(b.Divide(b.Make(Opcode::kLog, {x}), b.SplatLike(x, std::numbers::ln2)), type);
  }
  Op product = b.Multiply(x, b.Convert(operands[1], wide));
  return b.Convert(b.Add(product, b.Convert(operands[2], wide)), type);
}

}  // namespace tensord::hlo
