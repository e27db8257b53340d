// The rules of CHLO's ops, which JAX prints in StableHLO text and expands when it exports.
#include "core/array/float_format.h"
#include "hlo/import/stablehlo/op_rules.h"

namespace tensord::hlo::stablehlo {
namespace {

// Whether the op has `count` operands that are arrays of one shape. Fails the reading if not.
bool HasArrayOperands(const Source& op, size_t count) {
  bool valid = op.operands.size() == count;
  for (Op x : op.operands)
    valid = valid && x->shape.is_array() && x->shape == op.operands[0]->shape;
  return op.reading().Require(valid, "an op has the wrong operands");
}

// The exact expansions choose branch cuts and avoid overflow in ways that we do not repeat.
void RefuseComplex(const Source& op) {
  if (IsComplex(op.operand(0)->type())) {
    op.reading().Refuse(
        "outside a portable artifact, where jax.export expands it, this op on complex numbers");
  }
}

}  // namespace

Ops EmitRealOnly(const Source& op, Opcode opcode) {
  RefuseComplex(op);
  return op.Emit(opcode);
}

Ops ChloAtanRule(Source& op) {
  if (!HasArrayOperands(op, 1)) return {};
  RefuseComplex(op);
  op.operands.push_back(op.b().SplatLike(op.operands[0], 1));
  return op.Emit(Opcode::kAtan2);
}

Ops ChloConjRule(Source& op) {
  if (!HasArrayOperands(op, 1)) return {};
  Builder& b = op.b();
  Op x = op.operands[0];
  if (!IsComplex(x->type())) return {x};
  return {b.Make(Opcode::kComplex, {b.Make(Opcode::kReal, {x}),
                                    b.Make(Opcode::kNegate, {b.Make(Opcode::kImag, {x})})})};
}

Ops ChloHyperbolicRule(Source& op) {
  if (!HasArrayOperands(op, 1)) return {};
  const bool is_sinh = op.operation.name.name == "sinh";
  Builder& b = op.b();
  Op x = op.operands[0];
  if (!IsComplex(x->type())) return op.Emit(is_sinh ? Opcode::kSinh : Opcode::kCosh);
  // Halving inside the exponent puts off overflow.
  Op log_half = b.Make(Opcode::kLog, {b.SplatLike(x, 0.5)});
  Op rising = b.Make(Opcode::kExp, {b.Add(x, log_half)});
  Op falling = b.Make(Opcode::kExp, {b.Subtract(log_half, x)});
  return {is_sinh ? b.Subtract(rising, falling) : b.Add(rising, falling)};
}

// Neighbouring floats of one sign have neighbouring bit patterns, so this steps the bits by one.
Ops ChloNextAfterRule(Source& op) {
  if (!HasArrayOperands(op, 2)) return {};
  using enum Direction;
  Builder& b = op.b();
  Op from = op.operands[0];
  Op to = op.operands[1];
  const int width = BitWidth(from->type());
  if (!IsFloat(from->type()) || width < 16) {
    op.reading().Refuse("next_after on anything but floats of 16 bits or more");
    return {};
  }
  const ElementType integer = SignedType(width);
  const auto splat = [&](int64_t value) { return b.IntegerSplat(integer, value, from->dims()); };
  const auto masked = [&](Op bits, int64_t mask) {
    return b.Make(Opcode::kAnd, {bits, splat(mask)});
  };
  const auto either = [&](Op x, Op y) { return b.Make(Opcode::kOr, {x, y}); };
  const int64_t magnitude_mask = INT64_MAX >> (64 - width);

  Op from_bits = b.BitcastConvert(from, integer);
  Op to_bits = b.BitcastConvert(to, integer);
  Op from_size = masked(from_bits, magnitude_mask);
  Op to_size = masked(to_bits, magnitude_mask);
  Op to_sign = masked(to_bits, ~magnitude_mask);
  Op signs_differ = b.Compare(kNe, masked(from_bits, ~magnitude_mask), to_sign);
  Op shrinks = either(signs_differ, b.Compare(kGt, from_size, to_size));
  Op stepped = b.Add(from_bits, b.Select(shrinks, splat(-1), splat(1)));

  Op zero = splat(0);
  Op after_zero = b.Select(b.Compare(kEq, to_size, zero), to_bits, either(to_sign, splat(1)));
  Op next = b.Select(b.Compare(kEq, from_size, zero), after_zero, stepped);
  next = b.Select(b.Compare(kEq, from_bits, to_bits), to_bits, next);
  Op has_nan = either(b.Compare(kNe, from, from), b.Compare(kNe, to, to));
  return {b.Select(has_nan, b.Add(from, to), b.BitcastConvert(next, from->type()))};
}

// The compiler expands these.
Ops ChloSpecialRule(Source& op) {
  op.results = {op.operand(0)->shape};
  return op.Emit(Opcode::kCustomCall,
                 CustomCallSpec{"chlo." + std::string(op.operation.name.name)});
}

Ops ChloSquareRule(Source& op) {
  if (!HasArrayOperands(op, 1)) return {};
  Builder& b = op.b();
  Op x = op.operands[0];
  if (!IsComplex(x->type())) return {b.Multiply(x, x)};
  Op re = b.Make(Opcode::kReal, {x});
  Op im = b.Make(Opcode::kImag, {x});
  // Where the squares cancel, the sum may overflow, and the product would be a NaN.
  Op same_size = b.Compare(Direction::kEq, b.Make(Opcode::kAbs, {re}), b.Make(Opcode::kAbs, {im}));
  Op cancels = b.Make(Opcode::kAnd, {b.Make(Opcode::kIsFinite, {re}), same_size});
  Op difference = b.Subtract(re, im);
  Op product = b.Multiply(difference, b.Add(re, im));
  Op real = b.Select(cancels, b.SplatLike(re, 0), product);
  Op two = b.SplatLike(re, 2);
  return {b.Make(Opcode::kComplex, {real, b.Multiply(two, b.Multiply(re, im))})};
}

Ops ChloTopKRule(Source& op) { return op.Emit(Opcode::kTopK, TopKSpec{op.Integer("k"), true}); }

}  // namespace tensord::hlo::stablehlo
