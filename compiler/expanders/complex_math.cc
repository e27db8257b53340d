// Branch cuts, signed zeros and infinities follow C's Annex G. The square root, tanh and the
// inverse functions use the formulas of Kahan's "Branch cuts for complex elementary functions".
#include "compiler/expanders/complex_math.h"

#include <limits>

namespace tensord::compiler::expanders {
namespace {

using hlo::Direction;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

Expr IsInfinite(Expr x) { return Equal(Abs(x), kInfinity); }
Expr IsFinite(Expr x) { return Unary(Opcode::kIsFinite, x); }
Expr IsNan(Expr x) { return ~Equal(x, x); }
Expr HasSignBit(Expr x) {
  return Binary(Opcode::kCompare, x, 0, hlo::Comparison{Direction::kLt, /*total_order=*/true});
}
Expr CopySign(Term magnitude, Expr sign) {
  const Expr positive = Abs(FullLike(sign, magnitude));
  return Select(HasSignBit(sign), -positive, positive);
}
// A product in which an exact zero outweighs an infinity or a NaN.
Expr TimesOrZero(Expr x, Expr y) {
  return Select(Equal(x, 0) | Equal(y, 0), CopySign(0, x) * CopySign(0, y), x * y);
}

Complex Constant(Complex like, double re) { return {FullLike(like.re, re), FullLike(like.im, 0)}; }
Complex Choose(Expr predicate, Complex z, Complex w) {
  return {Select(predicate, z.re, w.re), Select(predicate, z.im, w.im)};
}
Expr IsZero(Complex z) { return Equal(z.re, 0) & Equal(z.im, 0); }
Expr IsInfinite(Complex z) { return IsInfinite(z.re) | IsInfinite(z.im); }
Expr IsFinite(Complex z) { return IsFinite(z.re) & IsFinite(z.im); }
Complex Conjugated(Complex z) { return {z.re, -z.im}; }
Complex TimesI(Complex z) { return {-z.im, z.re}; }
Complex OverI(Complex z) { return {z.im, -z.re}; }
Complex Shifted(Complex z, double offset) { return {z.re + offset, z.im}; }
Complex Scaled(Complex z, Term factor) { return {z.re * factor, z.im * factor}; }

Complex Negate(Complex z) { return {-z.re, -z.im}; }
Complex Add(Complex z, Complex w) { return {z.re + w.re, z.im + w.im}; }
Complex Subtract(Complex z, Complex w) { return {z.re - w.re, z.im - w.im}; }
Complex Multiply(Complex z, Complex w) {
  return {z.re * w.re - z.im * w.im, z.re * w.im + z.im * w.re};
}

// The first operand that has a NaN, or else the one that `direction` favours.
Complex Extremum(Direction direction, Complex z, Complex w) {
  const auto has_nan = [](Complex x) { return IsNan(x.re) | IsNan(x.im); };
  return Choose(has_nan(z) | (~has_nan(w) & CompareComplex(direction, z, w)), z, w);
}
Complex Maximum(Complex z, Complex w) { return Extremum(Direction::kGe, z, w); }
Complex Minimum(Complex z, Complex w) { return Extremum(Direction::kLe, z, w); }

// The direction of an infinite number.
Complex Heading(Complex z) {
  return {CopySign(Convert(IsInfinite(z.re), z.re.type()), z.re),
          CopySign(Convert(IsInfinite(z.im), z.im.type()), z.im)};
}

// Smith's division, which squares nothing and so does not overflow early.
Complex Divide(Complex z, Complex w) {
  const Expr upright = Abs(w.re) < Abs(w.im);
  const Complex top = Choose(upright, OverI(z), z);
  const Complex bottom = Choose(upright, OverI(w), w);
  const Expr ratio = bottom.im / bottom.re;
  const Expr norm = bottom.re + bottom.im * ratio;
  const Complex quotient = {(top.re + top.im * ratio) / norm, (top.im - top.re * ratio) / norm};

  Complex limit =
      Choose(IsFinite(z) & IsInfinite(w), Scaled(Multiply(z, Conjugated(Heading(w))), 0), quotient);
  limit = Choose(IsInfinite(z) & IsFinite(w),
                 Scaled(Multiply(Heading(z), Conjugated(w)), kInfinity), limit);
  limit = Choose(IsZero(w), Scaled(z, CopySign(kInfinity, w.re)), limit);
  return Choose(IsNan(quotient.re) & IsNan(quotient.im), limit, quotient);
}

// |z| = larger * sqrt(1 + ratio^2).
struct Sides {
  explicit Sides(Complex z)
      : larger(Select(IsInfinite(z), kInfinity, Max(Abs(z.re), Abs(z.im)))),
        smaller(Min(Abs(z.re), Abs(z.im))),
        ratio(Select(smaller < larger, smaller / larger, 1)) {}

  Expr larger;
  Expr smaller;
  Expr ratio;
};

Complex Signum(Complex z) {
  const Expr magnitude = Magnitude(z);
  return Choose(IsZero(z), z, {z.re / magnitude, z.im / magnitude});
}

Complex SquareRoot(Complex z) {
  // Scaling by a square keeps |re| + |z| from overflowing or underflowing.
  const Expr larger = Sides(z).larger;
  const Expr scale = Select(larger > 1, 0.25, FullLike(larger, 4));
  const Complex scaled = Scaled(z, scale * scale);
  const Expr major = Sqrt((Abs(scaled.re) + Magnitude(scaled)) * 0.5) / scale;
  const Expr minor = Select(IsZero(z), 0, Abs(z.im) / (major * 2));
  const Expr left = z.re < 0;
  const Complex root = {Select(left, minor, major), CopySign(Select(left, major, minor), z.im)};
  return Choose(IsInfinite(z.im), {Abs(z.im), z.im}, root);
}

Complex ReciprocalRoot(Complex z) { return Divide(Constant(z, 1), SquareRoot(z)); }

Complex Exponential(Complex z) {
  // exp(re) may overflow where its product with a sine or cosine does not.
  const Expr large = z.re > 64;
  const Expr first = Exp(Select(large, z.re * 0.5, z.re));
  const Expr second = Select(large, first, 1);
  const Complex result = {first * Cos(z.im) * second,
                          Select(Equal(z.im, 0), z.im, first * Sin(z.im) * second)};
  const Complex limit = {first, Select(z.re < 0, 0, result.im)};
  return Choose(IsInfinite(z.re) & ~IsFinite(z.im), limit, result);
}

Complex ExponentialMinusOne(Complex z) {
  const Complex plain = Exponential(z);
  const Expr half_sine = Sin(z.im * 0.5);
  const Expr near_zero = Unary(Opcode::kExpm1, z.re) * Cos(z.im) - 2 * half_sine * half_sine;
  return {Select(Abs(z.re) < 1, near_zero, plain.re - 1), plain.im};
}

Complex Logarithm(Complex z) {
  const Sides sides(z);
  const Expr anywhere = Log(sides.larger) + 0.5 * Log1p(sides.ratio * sides.ratio);
  const Expr near_one =
      0.5 * Log1p((sides.larger - 1) * (sides.larger + 1) + sides.smaller * sides.smaller);
  return {Select((sides.larger > 0.5) & (sides.larger < 2), near_one, anywhere), Atan2(z.im, z.re)};
}

Complex LogarithmOfOnePlus(Complex z) {
  const Complex plain = Logarithm(Shifted(z, 1));
  const Expr near_zero = 0.5 * Log1p(z.re * (z.re + 2) + z.im * z.im);
  return {Select(Sides(z).larger < 0.5, near_zero, plain.re), plain.im};
}

Complex Logistic(Complex z) { return Divide(Constant(z, 1), Shifted(Exponential(Negate(z)), 1)); }

Complex Power(Complex z, Complex w) {
  const Complex log = Logarithm(z);
  const Complex general = Exponential({TimesOrZero(w.re, log.re) - TimesOrZero(w.im, log.im),
                                       TimesOrZero(w.re, log.im) + TimesOrZero(w.im, log.re)});
  return Choose(IsZero(z) & (w.re > 0), Constant(z, 0), general);
}

Complex Sinh(Complex z) {
  return {TimesOrZero(Unary(Opcode::kSinh, z.re), Cos(z.im)),
          TimesOrZero(Unary(Opcode::kCosh, z.re), Sin(z.im))};
}

Complex Cosh(Complex z) {
  return {Unary(Opcode::kCosh, z.re) * Cos(z.im),
          TimesOrZero(Unary(Opcode::kSinh, z.re), Sin(z.im))};
}

Complex Tanh(Complex z) {
  constexpr double kSaturated = 22;  // From here on, tanh is 1 in f64.
  const Expr tangent = Unary(Opcode::kTan, z.im);
  const Expr secant_squared = 1 + tangent * tangent;
  const Expr sinh = Unary(Opcode::kSinh, z.re);
  const Expr norm = 1 + secant_squared * sinh * sinh;
  const Complex general = {secant_squared * Sqrt(1 + sinh * sinh) * sinh / norm,
                           Select(Equal(z.im, 0), z.im, tangent / norm)};
  const Complex saturated = {CopySign(1, z.re),
                             TimesOrZero(4 * tangent / secant_squared, Exp(-2 * Abs(z.re)))};
  return Choose(Abs(z.re) > kSaturated, saturated, general);
}

Complex Sine(Complex z) { return OverI(Sinh(TimesI(z))); }
Complex Cosine(Complex z) { return Cosh(TimesI(z)); }
Complex Tangent(Complex z) { return OverI(Tanh(TimesI(z))); }

// asinh(a b - c d), for parts of square roots that may be zero or infinite.
Expr AsinhOfCross(Expr a, Expr b, Expr c, Expr d) {
  return Unary(Opcode::kAsinh, TimesOrZero(a, b) - TimesOrZero(c, d));
}

Complex Asin(Complex z) {
  const Complex below = SquareRoot(Shifted(Negate(z), 1));
  const Complex above = SquareRoot(Shifted(z, 1));
  return {Atan2(z.re, TimesOrZero(below.re, above.re) - TimesOrZero(below.im, above.im)),
          AsinhOfCross(below.re, above.im, below.im, above.re)};
}

Complex Acos(Complex z) {
  const Complex below = SquareRoot(Shifted(Negate(z), 1));
  const Complex above = SquareRoot(Shifted(z, 1));
  return {2 * Atan2(below.re, above.re), AsinhOfCross(above.re, below.im, above.im, below.re)};
}

Complex Asinh(Complex z) { return OverI(Asin(TimesI(z))); }

Complex Acosh(Complex z) {
  const Complex angle = Acos(z);
  return {Abs(angle.im), CopySign(angle.re, z.im)};
}

Complex Atanh(Complex z) {
  const Expr distance = Magnitude({1 - Abs(z.re), z.im});
  const Expr re = Select(IsInfinite(z), 0, 0.25 * Log1p(Abs(z.re) / distance * 4 / distance));
  return {CopySign(re, z.re), 0.5 * (Atan2(z.im, 1 + z.re) + Atan2(z.im, 1 - z.re))};
}

Complex Angle(Complex y, Complex x) {
  const Complex radius = SquareRoot(Add(Multiply(x, x), Multiply(y, y)));
  return OverI(Logarithm(Divide(Add(x, TimesI(y)), radius)));
}

struct Formula {
  Opcode opcode;
  Complex (*unary)(Complex);
  Complex (*binary)(Complex, Complex);
  // A part can lose most of its digits to cancellation, so c64 is computed as c128.
  bool cancels;
};

constexpr Formula kFormulas[] = {
    {Opcode::kAcos, Acos, nullptr, true},
    {Opcode::kAcosh, Acosh, nullptr, true},
    {Opcode::kAdd, nullptr, Add, false},
    {Opcode::kAsin, Asin, nullptr, true},
    {Opcode::kAsinh, Asinh, nullptr, true},
    {Opcode::kAtan2, nullptr, Angle, true},
    {Opcode::kAtanh, Atanh, nullptr, true},
    {Opcode::kCosh, Cosh, nullptr, true},
    {Opcode::kCosine, Cosine, nullptr, true},
    {Opcode::kDivide, nullptr, Divide, false},
    {Opcode::kExp, Exponential, nullptr, false},
    {Opcode::kExpm1, ExponentialMinusOne, nullptr, true},
    {Opcode::kLog, Logarithm, nullptr, true},
    {Opcode::kLog1p, LogarithmOfOnePlus, nullptr, true},
    {Opcode::kLogistic, Logistic, nullptr, true},
    {Opcode::kMaximum, nullptr, Maximum, false},
    {Opcode::kMinimum, nullptr, Minimum, false},
    {Opcode::kMultiply, nullptr, Multiply, false},
    {Opcode::kNegate, Negate, nullptr, false},
    {Opcode::kPower, nullptr, Power, true},
    {Opcode::kRsqrt, ReciprocalRoot, nullptr, false},
    {Opcode::kSign, Signum, nullptr, false},
    {Opcode::kSine, Sine, nullptr, true},
    {Opcode::kSinh, Sinh, nullptr, true},
    {Opcode::kSqrt, SquareRoot, nullptr, false},
    {Opcode::kSubtract, nullptr, Subtract, false},
    {Opcode::kTan, Tangent, nullptr, true},
    {Opcode::kTanh, Tanh, nullptr, true},
};

Complex WithParts(Complex z, ElementType type) {
  return {Convert(z.re, type), Convert(z.im, type)};
}

}  // namespace

Expr Magnitude(Complex z) {
  const Sides sides(z);
  return sides.larger * Sqrt(1 + sides.ratio * sides.ratio);
}

Expr CompareComplex(Direction direction, Complex z, Complex w) {
  return Select(Equal(z.re, w.re), Compare(direction, z.im, w.im), Compare(direction, z.re, w.re));
}

std::optional<Complex> ComplexFunction(Opcode opcode, const std::vector<Complex>& operands) {
  if (opcode == Opcode::kClamp) return Minimum(Maximum(operands[1], operands[0]), operands[2]);
  for (const Formula& formula : kFormulas) {
    if (formula.opcode != opcode) continue;
    const ElementType type = operands[0].re.type();
    const ElementType working = formula.cancels ? ElementType::kF64 : type;
    const Complex z = WithParts(operands[0], working);
    return WithParts(formula.unary != nullptr ? formula.unary(z)
                                              : formula.binary(z, WithParts(operands[1], working)),
                     type);
  }
  return std::nullopt;
}

}  // namespace tensord::compiler::expanders
