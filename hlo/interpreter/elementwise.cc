#include "hlo/interpreter/elementwise.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <compare>
#include <limits>

#include "core/array/float_format.h"

namespace tensord::hlo::interpreter {
namespace {

uint64_t IntegerPower(const Scalar& base, const Scalar& exponent) {
  if (IsSignedInteger(base.type()) && exponent.integer() < 0 && base.integer() != 1 &&
      base.integer() != -1) {
    return 0;
  }
  uint64_t result = 1;
  uint64_t square = base.integer();
  for (uint64_t rest = exponent.bits(); rest != 0; rest >>= 1, square *= square) {
    if ((rest & 1) != 0) result *= square;
  }
  return result;
}

// Nothing traps: x / 0 has all bits set, and the lowest number divided by -1 wraps.
uint64_t Quotient(const Scalar& a, const Scalar& b) {
  if (b.bits() == 0) return ~uint64_t{0};
  if (!IsSignedInteger(a.type())) return a.bits() / b.bits();
  return b.integer() == -1 ? -a.bits() : a.integer() / b.integer();
}

// Only the low bits of the result count.
uint64_t IntegerArithmetic(Opcode opcode, const Scalar& a, const Scalar& b) {
  const uint64_t x = a.bits();
  const uint64_t y = b.bits();
  const int width = BitWidth(a.type());
  const bool negative = IsSignedInteger(a.type()) && a.integer() < 0;
  switch (opcode) {
      // clang-format off
    case Opcode::kAbs:               return negative ? -x : x;
    case Opcode::kAdd:               return x + y;
    case Opcode::kAnd:               return x & y;
    case Opcode::kCountLeadingZeros: return width - std::bit_width(x);
    case Opcode::kDivide:            return Quotient(a, b);
    case Opcode::kMaximum:           return OrderKey(a) < OrderKey(b) ? y : x;
    case Opcode::kMinimum:           return OrderKey(a) < OrderKey(b) ? x : y;
    case Opcode::kMultiply:          return x * y;
    case Opcode::kNegate:            return -x;
    case Opcode::kNot:               return width == 1 ? x ^ 1 : ~x;
    case Opcode::kOr:                return x | y;
    case Opcode::kPopulationCount:   return std::popcount(x);
    case Opcode::kPower:             return IntegerPower(a, b);
    case Opcode::kRemainder:         return x - Quotient(a, b) * y;
    case Opcode::kShiftLeft:         return y < width ? x << y : 0;
    case Opcode::kShiftRightLogical: return y < width ? x >> y : 0;
    case Opcode::kSign:              return negative ? ~uint64_t{0} : std::min<uint64_t>(x, 1);
    case Opcode::kSubtract:          return x - y;
    case Opcode::kXor:               return x ^ y;
    // clang-format on
    case Opcode::kShiftRightArithmetic: {
      const int64_t extended = static_cast<int64_t>(x << (64 - width)) >> (64 - width);
      return extended >> std::min<uint64_t>(y, 63);
    }
    default:
      return 0;  // The verifier admits no other op for these types.
  }
}

double Extreme(bool largest, double x, double y) {
  if (std::isnan(x) || std::isnan(y)) return std::isnan(x) ? x : y;
  const bool less = x == y ? std::signbit(x) : x < y;
  return less == largest ? y : x;
}

double FloatArithmetic(Opcode opcode, double x, double y) {
  switch (opcode) {
      // clang-format off
    case Opcode::kAbs:              return std::abs(x);
    case Opcode::kAcos:             return std::acos(x);
    case Opcode::kAcosh:            return std::acosh(x);
    case Opcode::kAdd:              return x + y;
    case Opcode::kAsin:             return std::asin(x);
    case Opcode::kAsinh:            return std::asinh(x);
    case Opcode::kAtan2:            return std::atan2(x, y);
    case Opcode::kAtanh:            return std::atanh(x);
    case Opcode::kCbrt:             return std::cbrt(x);
    case Opcode::kCeil:             return std::ceil(x);
    case Opcode::kCosh:             return std::cosh(x);
    case Opcode::kCosine:           return std::cos(x);
    case Opcode::kDivide:           return x / y;
    case Opcode::kErf:              return std::erf(x);
    case Opcode::kExp:              return std::exp(x);
    case Opcode::kExpm1:            return std::expm1(x);
    case Opcode::kFloor:            return std::floor(x);
    case Opcode::kLog:              return std::log(x);
    case Opcode::kLog1p:            return std::log1p(x);
    case Opcode::kLogistic:         return 1 / (1 + std::exp(-x));
    case Opcode::kMaximum:          return Extreme(true, x, y);
    case Opcode::kMinimum:          return Extreme(false, x, y);
    case Opcode::kMultiply:         return x * y;
    case Opcode::kNegate:           return -x;
    case Opcode::kPower:            return std::pow(x, y);
    case Opcode::kRemainder:        return std::fmod(x, y);
    case Opcode::kRoundNearestAfz:  return std::round(x);
    case Opcode::kRoundNearestEven: return std::nearbyint(x);
    case Opcode::kRsqrt:            return 1 / std::sqrt(x);
    case Opcode::kSign:             return x == 0 || std::isnan(x) ? x : std::copysign(1.0, x);
    case Opcode::kSine:             return std::sin(x);
    case Opcode::kSinh:             return std::sinh(x);
    case Opcode::kSqrt:             return std::sqrt(x);
    case Opcode::kSubtract:         return x - y;
    case Opcode::kTan:              return std::tan(x);
    case Opcode::kTanh:             return std::tanh(x);
    default:                        return 0;  // The verifier admits no other op for these types.
      // clang-format on
  }
}

bool Compare(const Comparison& comparison, const Scalar& a, const Scalar& b) {
  if (IsComplex(a.type()))
    return (a.complex() == b.complex()) == (comparison.direction == Direction::kEq);
  const std::partial_ordering order = IsFloat(a.type()) && !comparison.total_order
                                          ? a.real() <=> b.real()
                                          : OrderKey(a) <=> OrderKey(b);
  switch (comparison.direction) {
      // clang-format off
    case Direction::kEq: return std::is_eq(order);
    case Direction::kNe: return std::is_neq(order);
    case Direction::kLt: return std::is_lt(order);
    case Direction::kLe: return std::is_lteq(order);
    case Direction::kGt: return std::is_gt(order);
    case Direction::kGe: return std::is_gteq(order);
      // clang-format on
  }
  return false;
}

// Rounds the mantissa to nearest even. Then exponents out of range give zero or infinity.
Scalar ReducePrecision(const ReducedPrecision& precision, const Scalar& value) {
  if (std::isnan(value.real())) return value;
  const ElementType type = BitWidth(value.type()) < 16 ? ElementType::kF32 : value.type();
  const FloatFormat format = FormatOf(type);
  uint64_t bits = value.ConvertTo(type).bits();
  if (const int64_t dropped = format.mantissa_bits - precision.mantissa_bits; dropped > 0) {
    bits += (uint64_t{1} << (dropped - 1)) - 1 + (bits >> dropped & 1);
    bits = bits >> dropped << dropped;
  }
  double rounded = DecodeFloat(type, bits);
  if (precision.exponent_bits < format.exponent_bits) {
    const int bias = (1 << (precision.exponent_bits - 1)) - 1;
    if (std::abs(rounded) < std::ldexp(1.0, 1 - bias)) rounded *= 0;
    if (std::abs(rounded) >= std::ldexp(1.0, 1 + bias))
      rounded *= std::numeric_limits<double>::infinity();
  }
  return Scalar::FromReal(value.type(), rounded);
}

// Of f32 or f64.
Scalar MultiplyAdd(const Scalar& a, const Scalar& b, const Scalar& c) {
  const auto single = [](const Scalar& x) { return static_cast<float>(x.real()); };
  return Scalar::FromReal(a.type(), a.type() == ElementType::kF64
                                        ? std::fma(a.real(), b.real(), c.real())
                                        : std::fma(single(a), single(b), single(c)));
}

Scalar Pred(bool value) { return Scalar::FromBits(ElementType::kPred, value ? 1 : 0); }

}  // namespace

int64_t OrderKey(const Scalar& value) {
  const ElementType type = value.type();
  if (type == ElementType::kU64) return static_cast<int64_t>(value.bits() ^ uint64_t{1} << 63);
  if (!IsFloat(type)) return value.integer();
  const FloatFormat format = FormatOf(type);
  const uint64_t sign = uint64_t{1} << (format.exponent_bits + format.mantissa_bits);
  if (format.specials == FloatFormat::Specials::kNanIsSignBit && value.bits() == sign) {
    return std::numeric_limits<int64_t>::min();
  }
  const auto magnitude = static_cast<int64_t>(value.bits() & ~sign);
  return (value.bits() & sign) != 0 ? ~magnitude : magnitude;
}

Scalar Arithmetic(Opcode opcode, const Scalar& a, const Scalar& b) {
  const ElementType type = a.type();
  if (IsFloat(type)) return Scalar::FromReal(type, FloatArithmetic(opcode, a.real(), b.real()));
  if (IsComplex(type))
    return Scalar::FromComplex(type, ComplexArithmetic(opcode, a.complex(), b.complex()));
  return Scalar::FromBits(type, IntegerArithmetic(opcode, a, b));
}

Scalar ApplyElementwise(const Instruction& op, const Scalar* operands) {
  const Scalar& x = operands[0];
  switch (op.opcode) {
    case Opcode::kAbs:
      return IsComplex(x.type()) ? Scalar::FromReal(op.type(), std::abs(x.complex()))
                                 : Arithmetic(op.opcode, x, x);
    case Opcode::kClamp:
      return Arithmetic(Opcode::kMinimum, Arithmetic(Opcode::kMaximum, x, operands[1]),
                        operands[2]);
    case Opcode::kCompare:
      return Pred(Compare(op.get<Comparison>(), x, operands[1]));
    case Opcode::kComplex:
      return Scalar::FromBits(op.type(), x.bits(), operands[1].bits());
    case Opcode::kConvert:
      return x.ConvertTo(op.type());
    case Opcode::kImag:
      return Scalar::FromBits(op.type(), x.imag_bits());
    case Opcode::kIsFinite:
      return Pred(std::isfinite(x.real()));
    case Opcode::kMultiplyAdd:
      return MultiplyAdd(x, operands[1], operands[2]);
    case Opcode::kReal:
      return Scalar::FromBits(op.type(), x.bits());
    case Opcode::kReducePrecision:
      return ReducePrecision(op.get<ReducedPrecision>(), x);
    case Opcode::kSelect:
      return x.bits() != 0 ? operands[1] : operands[2];
    case Opcode::kSummedProduct:
      return Arithmetic(Opcode::kMultiply, x, operands[1]);
    default:
      return Arithmetic(op.opcode, x, operands[op.operands.size() - 1]);
  }
}

}  // namespace tensord::hlo::interpreter
