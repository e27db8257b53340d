#include <algorithm>

#include "core/array/float_format.h"
#include "tests/compiler/random/steps.h"

namespace tensord::random_programs {
namespace {

using hlo::Direction;

// A function on an interval in which it is well-conditioned.
struct SmoothFunction {
  Opcode opcode;
  double center;
  double radius;
  double bound;
  double slope;
};

constexpr SmoothFunction kSmoothFunctions[] = {
    {Opcode::kAcos, 0, 0.5, 2.2, 1.3},  {Opcode::kAcosh, 4, 2, 2.6, 0.7},
    {Opcode::kAsin, 0, 0.5, 0.6, 1.3},  {Opcode::kAsinh, 0, 8, 2.9, 1},
    {Opcode::kAtanh, 0, 0.5, 0.6, 1.5}, {Opcode::kCbrt, 5, 4, 2.2, 0.5},
    {Opcode::kCosh, 0, 2, 4.1, 4},      {Opcode::kCosine, 0, 8, 1, 1},
    {Opcode::kErf, 0, 4, 1, 1.2},       {Opcode::kExp, -1, 2, 3, 3},
    {Opcode::kExp, -4, 4, 1.4, 1.4},    {Opcode::kExpm1, 0, 1, 1.9, 2.9},
    {Opcode::kLog, 5, 4, 2.3, 1.3},     {Opcode::kLog1p, 4, 4, 2.3, 1.3},
    {Opcode::kLogistic, 0, 8, 1, 0.25}, {Opcode::kRsqrt, 5, 4, 1.2, 0.7},
    {Opcode::kSine, 0, 8, 1, 1},        {Opcode::kSinh, 0, 2, 4, 4.1},
    {Opcode::kSqrt, 5, 4, 3.1, 0.6},    {Opcode::kTan, 0, 1, 1.7, 3.9},
    {Opcode::kTanh, 0, 8, 1, 1},
};

// Scales and shifts `v` into an interval.
Value Within(const Value& v, double center, double radius) {
  Value moved = v.bound <= radius ? v : Tamed(v, 32);
  if (moved.bound > radius) moved = Scaled(moved, radius / moved.bound);
  if (center == 0) return moved;
  return Rounded(moved.x + center, std::abs(center) + moved.bound, moved.error);
}

Value FunctionValue(Expr x, double bound, double error) {
  return Rounded(x, bound, error + FunctionError(x.type()) * bound);
}

Value SmoothBinary(Scope& s, const Value& v) {
  const Value x = Within(v, 0, 2);
  const Value y = Within(s.Like(v, Numeric), 1.5, 0.5);
  const double error = x.error + y.error;
  switch (s.dice().Below(3)) {
    case 0:
      return FunctionValue(x.x / y.x, 2.2, 2.5 * error);
    case 1:
      return FunctionValue(Atan2(x.x, y.x), 1.2, 1.2 * error);
    default:
      return FunctionValue(Binary(Opcode::kPower, y.x, x.x), 4.5, 5 * error);
  }
}

Expr AnyPredicate(Scope& s, const Dims& dims) {
  const ElementType type = s.AnyType();
  const Value x = s.Shaped(type, dims, Exact);
  const Value y = s.Like(x, Exact);
  const auto direction = static_cast<Direction>(s.dice().Below(IsComplex(type) ? 2 : 6));
  return Compare(direction, x.x, y.x);
}

}  // namespace

void AddArithmetic(Scope& s) {
  const Value x = s.Pick(Numeric);
  const Value y = s.Like(x, Numeric);
  if (s.dice().Percent(35)) return s.Add(Product(x, y));
  const bool subtracts = x.type() != ElementType::kPred && s.dice().Percent(40);
  s.Add(Sum(subtracts ? Opcode::kSubtract : Opcode::kAdd, x, y));
}

void AddExtremum(Scope& s) {
  const Value x = s.Pick(Real);
  const Value y = s.Like(x, Numeric);
  if (x.type() != ElementType::kPred && s.dice().Percent(35)) {
    return s.Add(x.Moved(Unary(s.dice().OneOf({Opcode::kAbs, Opcode::kNegate}), x.x)));
  }
  if (s.dice().Percent(75)) {
    return s.Add(
        Merged(Binary(s.dice().OneOf({Opcode::kMaximum, Opcode::kMinimum}), x.x, y.x), x, y));
  }
  const Value low = s.Shaped(x.type(), {}, Numeric);
  const Expr clamped{&s.b(), s.b().Make(Opcode::kClamp, {low.x.op, x.x.op, y.x.op})};
  s.Add(Merged(clamped, Merged(clamped, x, y), low));
}

void AddSelect(Scope& s) {
  const Value x = s.Pick(Movable);
  const Value y = s.Like(x, Movable);
  const Expr predicate = AnyPredicate(s, s.dice().Percent(10) ? Dims{} : x.dims());
  if (s.dice().Percent(15)) s.Add({predicate});
  s.Add(Merged({&s.b(), s.b().Select(predicate.op, x.x.op, y.x.op)}, x, y));
}

void AddConvert(Scope& s) {
  const ElementType type = s.AnyType();
  s.Add(Cast(s.Pick(CanRound(type) ? Numeric : Exact), type));
}

void AddBitOp(Scope& s) {
  using enum Opcode;
  const Value x = s.Pick(Integral);
  if (BitWidth(x.type()) >= 8 && s.dice().Percent(15)) {
    const ElementType type = UnsignedType(8 << s.dice().Below(4));
    const int ratio = BitWidth(type) / BitWidth(x.type());
    if (ratio > 1 && x.x.count() % ratio != 0) return;
    return s.Add({BitcastConvert(ratio > 1 ? Reshape(x.x, {-1, ratio}) : x.x, type)});
  }
  if (s.dice().Percent(25)) {
    return s.Add({Unary(s.dice().OneOf({kNot, kCountLeadingZeros, kPopulationCount, kSign}), x.x)});
  }
  const Opcode opcode = s.dice().OneOf({kAnd, kOr, kXor, kShiftLeft, kShiftRightLogical,
                                        kShiftRightArithmetic, kDivide, kRemainder, kPower});
  const Expr y = s.Like(x, Exact).x;
  s.Add({Binary(opcode, x.x, opcode == kPower ? y % 7 : y)});
}

// Quarters of small integers are exact too.
void AddRounding(Scope& s) {
  using enum Opcode;
  const Value x = Tamed(s.Pick([](const Value& v) { return Exact(v) && CanRound(v.type()); }), 64);
  const Opcode opcode = s.dice().OneOf({kFloor, kCeil, kRoundNearestAfz, kRoundNearestEven, kSign});
  s.Add(x.Moved(Unary(opcode, x.x * 0.25)));
}

void AddComplexOp(Scope& s) {
  const Value x = s.Pick(Exact);
  if (IsComplex(x.type())) {
    return s.Add(
        x.Moved(Unary(s.dice().OneOf({Opcode::kReal, Opcode::kImag, Opcode::kNegate}), x.x)));
  }
  const Value re = Tamed(Cast(x, s.dice().OneOf({ElementType::kF32, ElementType::kF64})), 1000);
  const Value im = Tamed(s.Like(re, Exact), 1000);
  s.Add({Binary(Opcode::kComplex, re.x, im.x), re.bound + im.bound});
}

void AddSmoothFunction(Scope& s) {
  if (!s.may_round()) return;
  const Value v = s.Pick(Roundable);
  if (s.dice().Percent(20)) return s.Add(SmoothBinary(s, v));
  const SmoothFunction f = s.dice().From(kSmoothFunctions);
  const Value x = Within(v, f.center, f.radius);
  s.Add(FunctionValue(Unary(f.opcode, x.x), f.bound, f.slope * x.error));
}

}  // namespace tensord::random_programs
