// The special functions that JAX leaves unexpanded in StableHLO text, or calls a library for. They
// are computed in f64 from their series, whatever the type.
#include <cmath>
#include <numbers>

#include "compiler/expanders/exported_calls.h"
#include "compiler/expanders/matrix_ops.h"

namespace tensord::compiler::expanders {
namespace {

using std::numbers::pi;

// B2, B4, and so on.
constexpr double kBernoulli[] = {1.0 / 6,  -1.0 / 30,     1.0 / 42, -1.0 / 30,
                                 5.0 / 66, -691.0 / 2730, 7.0 / 6,  -3617.0 / 510};
// Beyond this, series in Bernoulli numbers have converged to the precision of an f64.
constexpr int kAsymptoticFrom = 12;

Expr Power(Term x, Term y) { return Binary(Opcode::kPower, x, y); }
Expr IsWhole(Expr x) { return Equal(x, Unary(Opcode::kFloor, x)); }
Expr FromNearestWhole(Expr x) { return x - Unary(Opcode::kRoundNearestEven, x); }

// The sum over k of coefficient(k) * B(2k) * x^(k - 1).
Expr BernoulliSeries(Expr x, double (*coefficient)(double k)) {
  Expr sum = FullLike(x, 0);
  for (size_t k = std::size(kBernoulli); k > 0; --k) {
    sum = sum * x + kBernoulli[k - 1] * coefficient(static_cast<double>(k));
  }
  return sum;
}

// Stirling's series, after a small argument has been moved up and a negative one reflected.
Expr LogGamma(Expr x) {
  const Expr positive = Select(x < 0, 1 - x, x);
  const Expr is_small = positive < kAsymptoticFrom;
  Expr product = positive;
  for (int i = 1; i < kAsymptoticFrom; ++i) product = product * (positive + i);
  const Expr z = Select(is_small, positive + kAsymptoticFrom, positive);
  const Expr series =
      BernoulliSeries(1 / (z * z), [](double k) { return 1 / (2 * k * (2 * k - 1)); });
  Expr value = (z - 0.5) * (Log(z) - 1) + (std::log(2 * pi) - 1) / 2 + series / z;
  value = Select(is_small, value - Log(product), value);
  value = Select(Equal(positive, 1) | Equal(positive, 2), 0, value);
  value = Select(x < 0, std::log(pi) - Log(Abs(Sin(pi * FromNearestWhole(x)))) - value, value);
  return Select(Equal(Abs(x), HUGE_VAL), HUGE_VAL, value);
}

Expr Digamma(Expr x) {
  const Expr positive = Select(x < 0, 1 - x, x);
  const Expr z = positive + kAsymptoticFrom;
  const Expr inverse_square = 1 / (z * z);
  Expr value = Log(z) - 0.5 / z -
               inverse_square * BernoulliSeries(inverse_square, [](double k) { return 0.5 / k; });
  for (int i = kAsymptoticFrom - 1; i >= 0; --i) value = value - 1 / (positive + i);
  value = Select(x < 0, value - pi / Unary(Opcode::kTan, pi * FromNearestWhole(x)), value);
  return Select((x <= 0) & IsWhole(x), NAN, value);
}

// Hurwitz's function, by the Euler-Maclaurin formula.
Expr Zeta(Expr s, Expr q) {
  constexpr int kTerms = 2 * kAsymptoticFrom;
  const Expr z = q + kTerms;
  Expr tail = z / (s - 1) + 0.5;
  Expr factor = s / (2 * z);
  for (size_t k = 1; k <= std::size(kBernoulli); ++k) {
    tail = tail + kBernoulli[k - 1] * factor;
    factor = factor * (s + (2 * k - 1)) * (s + 2 * k) / (z * z * ((2 * k + 1) * (2 * k + 2)));
  }
  const Expr scale = Power(z, -s);
  Expr sum = Select(Equal(scale, 0), 0, scale * tail);
  for (int i = kTerms - 1; i >= 0; --i) sum = sum + Power(q + i, -s);
  const Expr at_pole = Select(Equal(s % 2, 0), HUGE_VAL, FullLike(s, NAN));
  sum = Select((q <= 0) & IsWhole(q), at_pole, Select((q <= 0) & ~IsWhole(s), NAN, sum));
  return Select(Equal(s, 1), HUGE_VAL, Select(s < 1, NAN, sum));
}

Expr Polygamma(Expr n, Expr x) {
  const Expr value = (2 * (n % 2) - 1) * Exp(LogGamma(n + 1)) * Zeta(n + 1, x);
  return Select((n < 0) | ~IsWhole(n), NAN, Select(Equal(n, 0), Digamma(x), value));
}

// In the tail, Laplace's continued fraction.
Expr Erfc(Expr x) {
  constexpr int kTerms = 64;
  Expr fraction = x;
  for (int k = kTerms; k > 0; --k) fraction = x + 0.5 * k / fraction;
  return Select(x > 2, Exp(-x * x) / (std::sqrt(pi) * fraction), 1 - Unary(Opcode::kErf, x));
}

// Winitzki's approximation, and then steps of Halley's method. Only an f64 can be so near to one
// that they need erfc.
Expr InverseErf(Expr x, bool is_f64) {
  constexpr double kShape = 0.147;
  const Expr size = Abs(x);
  const Expr log = Log1p(-size) + Log1p(size);
  const Expr middle = 2 / (pi * kShape) + log / 2;
  Expr y = Sqrt(Max(Sqrt(middle * middle - log / kShape) - middle, 0));
  y = Select(size < 1e-3, size * (std::sqrt(pi) / 2), y);
  for (int step = 0; step < (is_f64 ? 3 : 2); ++step) {
    Expr excess = Unary(Opcode::kErf, y) - size;
    if (is_f64) excess = Select(y > 2, (1 - size) - Erfc(y), excess);
    const Expr newton = excess * (std::sqrt(pi) / 2) * Exp(y * y);
    y = y - newton / (1 + y * newton);
  }
  return Unary(Opcode::kSign, x) * Select(Equal(size, 1), HUGE_VAL, y);
}

// exp(-|x|) I1(x): its power series, or its asymptotic one.
Expr ScaledBesselI1(Expr x) {
  constexpr int kPowerSeriesBelow = 20;
  const Expr size = Abs(x);
  Expr near = FullLike(x, 1);
  for (int k = 2 * kPowerSeriesBelow; k > 0; --k) near = 1 + near * (x * x) / (4 * k * (k + 1));
  Expr far = FullLike(x, 1);
  for (int k = kPowerSeriesBelow; k > 0; --k) {
    far = 1 + far * ((2 * k - 1) * (2 * k - 1) - 4) / (8 * k * size);
  }
  return Select(size < kPowerSeriesBelow, near * x / 2 * Exp(-size),
                Unary(Opcode::kSign, x) * far / Sqrt(2 * pi * size));
}

struct SpecialFunction {
  std::string_view name;
  size_t arity;
  Expr (*compute)(const Exprs& x, bool is_f64);
};

constexpr SpecialFunction kSpecialFunctions[] = {
    {"bessel_i1e", 1, [](const Exprs& x, bool) { return ScaledBesselI1(x[0]); }},
    {"digamma", 1, [](const Exprs& x, bool) { return Digamma(x[0]); }},
    {"erf_inv", 1, [](const Exprs& x, bool is_f64) { return InverseErf(x[0], is_f64); }},
    {"erfc", 1, [](const Exprs& x, bool) { return Erfc(x[0]); }},
    {"lgamma", 1, [](const Exprs& x, bool) { return LogGamma(x[0]); }},
    {"polygamma", 2, [](const Exprs& x, bool) { return Polygamma(x[0], x[1]); }},
    {"zeta", 2, [](const Exprs& x, bool) { return Zeta(x[0], x[1]); }},
};

}  // namespace

Op ExpandSpecialFunction(Builder& b, Op call, std::string_view name) {
  for (const SpecialFunction& function : kSpecialFunctions) {
    if (function.name != name || function.arity != call->operands.size()) continue;
    const Shape& shape = call->operand(0)->shape;
    if (!IsFloat(shape.element_type())) RefuseCall(b, call, "expected real floats");
    if (!b.status().ok() || !CheckCallResults(b, call, {shape})) return nullptr;
    Exprs wide;
    for (Op operand : call->operands) {
      if (!CheckCallShape(b, call, "an operand", shape, operand->shape)) return nullptr;
      wide.push_back(Convert({&b, operand}, ElementType::kF64));
    }
    const Expr value = function.compute(wide, shape.element_type() == ElementType::kF64);
    return ShapedLike(call, {Convert(value, shape.element_type())});
  }
  return nullptr;
}

}  // namespace tensord::compiler::expanders
