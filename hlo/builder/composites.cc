#include "hlo/builder/composites.h"

#include <algorithm>
#include <iterator>
#include <numbers>
#include <utility>

#include "core/base/status_macros.h"
#include "hlo/ir/errors.h"
#include "hlo/verify/shape_inference.h"

namespace tensord::hlo {
namespace {

Op BuildFma(Builder& b, const std::vector<Op>& x) { return b.Add(b.Multiply(x[0], x[1]), x[2]); }

Op BuildExp2(Builder& b, const std::vector<Op>& x) {
  return b.Make(Opcode::kPower, {b.SplatLike(x[0], 2), x[0]});
}

// In a wider type where there is one, so that a power of two gives a whole number.
Op BuildLog2(Builder& b, const std::vector<Op>& x) {
  const ElementType type = x[0]->type();
  const ElementType wide_real = BitWidth(type) < 32 ? ElementType::kF32 : ElementType::kF64;
  Op log =
      b.Make(Opcode::kLog, {b.Convert(x[0], IsComplex(type) ? ElementType::kC128 : wide_real)});
  return b.Convert(b.Divide(log, b.SplatLike(log, std::numbers::ln2)), type);
}

// The high half of the product of two u64, by long multiplication of their halves.
Op HighProduct(Builder& b, Op x, Op y) {
  const auto high = [&](Op z) {
    return b.Make(Opcode::kShiftRightLogical, {z, b.SplatLike(z, 32)});
  };
  const auto low = [&](Op z) { return b.Make(Opcode::kAnd, {z, b.SplatLike(z, 0xFFFFFFFF)}); };
  Op x_low = low(x);
  Op x_high = high(x);
  Op y_low = low(y);
  Op y_high = high(y);
  Op carry = high(b.Multiply(x_low, y_low));
  Op first = b.Add(b.Multiply(x_high, y_low), carry);
  Op first_low = low(first);
  Op second = high(b.Add(b.Multiply(x_low, y_high), first_low));
  Op first_high = high(first);
  return b.Add(b.Add(b.Multiply(x_high, y_high), first_high), second);
}

Op BuildMulhi(Builder& b, const std::vector<Op>& operands) {
  const ElementType type = operands[0]->type();
  const int bits = BitWidth(type);
  const ElementType wide = bits <= 16 ? ElementType::kU32 : ElementType::kU64;
  Op x = b.Convert(operands[0], wide);
  Op y = b.Convert(operands[1], wide);
  if (bits < 64) {
    return b.Convert(b.Make(Opcode::kShiftRightLogical, {b.Multiply(x, y), b.SplatLike(x, bits)}),
                     type);
  }
  Op high = HighProduct(b, x, y);
  if (!IsSignedInteger(type)) return high;
  // Read as unsigned, a negative factor is 2^64 too large, which adds the other to the high half.
  for (const auto& [factor, other] : {std::pair(x, y), std::pair(y, x)}) {
    Op sign = b.Make(Opcode::kShiftRightArithmetic, {factor, b.SplatLike(factor, 63)});
    high = b.Subtract(high, b.Make(Opcode::kAnd, {sign, other}));
  }
  return b.Convert(high, type);
}

constexpr Composite kComposites[] = {{"exp2", 1, Opcode::kExp, BuildExp2},
                                     {"fma", 3, Opcode::kSubtract, BuildFma},
                                     {"log2", 1, Opcode::kLog, BuildLog2},
                                     {"mulhi", 2, Opcode::kShiftLeft, BuildMulhi}};

}  // namespace

std::span<const Composite> AllComposites() { return kComposites; }

const Composite* FindComposite(std::string_view name) {
  const Composite* found = std::ranges::find(kComposites, name, &Composite::name);
  return found == std::end(kComposites) ? nullptr : found;
}

absl::StatusOr<Op> BuildComposite(const Composite& composite, const Instruction& written,
                                  Module& module, Computation& computation) {
  const absl::string_view name = AbslView(composite.name);
  TD_REQUIRE(written.operands.size() == composite.arity, "operands of %s: expected %d, got %d",
             name, composite.arity, written.operands.size());
  const Shape& shape = written.shape == Shape() ? written.operand(0)->shape : written.shape;
  TD_REQUIRE(shape.is_array() && AcceptsType(composite.same_types_as, shape.element_type()),
             "%s is not defined for %s", name, Excerpt(shape));
  for (const Instruction* operand : written.operands) {
    TD_REQUIRE(EqualIgnoringLayout(operand->shape, shape), "operands of %s: expected %s, got %s",
               name, Excerpt(shape), Excerpt(operand->shape));
  }
  Builder b(module, computation);
  b.set_origin(written.origin);
  Op result = composite.build(b, written.operands);
  TD_RETURN_IF_ERROR(b.status());
  result->shape = shape;
  result->name = written.name;
  return result;
}

}  // namespace tensord::hlo
