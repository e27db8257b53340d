#include <cmath>
#include <complex>
#include <utility>

#include "hlo/interpreter/elementwise.h"

namespace tensord::hlo::interpreter {
namespace {

// Wider than c128 where the host allows, so that plain formulas keep all of its digits.
using Wide = std::complex<long double>;

// The school formula, as in XLA: unlike C's, it does not turn NaNs back into infinities.
Wide Times(Wide a, Wide b) {
  return {a.real() * b.real() - a.imag() * b.imag(), a.real() * b.imag() + a.imag() * b.real()};
}

Wide Polar(long double radius, long double angle) {
  return {radius * std::cos(angle), radius * std::sin(angle)};
}

// C keeps a zero real part beside an undefined imaginary one, and XLA does not.
Wide ComplexTanh(Wide z) {
  const Wide result = std::tanh(z);
  return std::isnan(result.imag()) ? Wide(result.imag(), result.imag()) : result;
}

Wide ComplexTan(Wide z) {
  const Wide turned = ComplexTanh({-z.imag(), z.real()});
  return {turned.imag(), -turned.real()};
}

Wide ComplexExpm1(Wide z) {
  if (z.imag() == 0) return {std::expm1(z.real()), z.imag()};
  if (std::abs(z) > 1) return Polar(std::exp(z.real()), z.imag()) - 1.0L;
  const long double half_sine = std::sin(z.imag() / 2);
  return {std::expm1(z.real()) * std::cos(z.imag()) - 2 * half_sine * half_sine,
          std::exp(z.real()) * std::sin(z.imag())};
}

Wide ComplexLog1p(Wide z) {
  if (!(std::abs(z) < 0.5L)) return std::log(z + 1.0L);
  return {std::log1p(2 * z.real() + std::norm(z)) / 2, std::atan2(z.imag(), z.real() + 1)};
}

Wide ComplexPower(Wide base, Wide exponent) {
  if (exponent == 0.0L || base == 1.0L) return 1;
  const bool both_real = base.imag() == 0 && exponent.imag() == 0;
  if (both_real && base.real() == 0 && exponent.real() > 0) return 0;
  if (both_real && base.real() > 0 && std::isinf(base.real()) && !std::isnan(exponent.real())) {
    return std::pow(base.real(), exponent.real());
  }
  const long double radius = std::abs(base);
  const long double angle = std::arg(base);
  return Polar(std::pow(radius, exponent.real()) * std::exp(-exponent.imag() * angle),
               exponent.real() * angle + exponent.imag() * std::log(radius));
}

Wide ComplexAtan2(Wide y, Wide x) {
  const Wide i(0, 1);
  return Times(-i, std::log((x + Times(i, y)) / std::sqrt(Times(x, x) + Times(y, y))));
}

// By the real parts, and then the imaginary ones.
Wide Lexicographic(bool largest, Wide a, Wide b) {
  const auto has_nan = [](Wide z) { return std::isnan(z.real()) || std::isnan(z.imag()); };
  if (has_nan(a) || has_nan(b)) return has_nan(a) ? a : b;
  return (std::pair(a.real(), a.imag()) < std::pair(b.real(), b.imag())) == largest ? b : a;
}

Wide WideArithmetic(Opcode opcode, Wide a, Wide b) {
  switch (opcode) {
      // clang-format off
    case Opcode::kAcos:     return std::acos(a);
    case Opcode::kAcosh:    return std::acosh(a);
    case Opcode::kAsin:     return std::asin(a);
    case Opcode::kAsinh:    return std::asinh(a);
    case Opcode::kAtan2:    return ComplexAtan2(a, b);
    case Opcode::kAtanh:    return std::atanh(a);
    case Opcode::kCosh:     return std::cosh(a);
    case Opcode::kCosine:   return std::cos(a);
    case Opcode::kDivide:   return a / b;
    case Opcode::kExp:      return std::exp(a);
    case Opcode::kExpm1:    return ComplexExpm1(a);
    case Opcode::kLog:      return std::log(a);
    case Opcode::kLog1p:    return ComplexLog1p(a);
    case Opcode::kLogistic: return Wide(1) / (std::exp(-a) + 1.0L);
    case Opcode::kMaximum:  return Lexicographic(true, a, b);
    case Opcode::kMinimum:  return Lexicographic(false, a, b);
    case Opcode::kMultiply: return Times(a, b);
    case Opcode::kNegate:   return -a;
    case Opcode::kPower:    return ComplexPower(a, b);
    case Opcode::kRsqrt:    return Wide(1) / std::sqrt(a);
    case Opcode::kSign:     return a == 0.0L ? a : a / std::abs(a);
    case Opcode::kSine:     return std::sin(a);
    case Opcode::kSinh:     return std::sinh(a);
    case Opcode::kSqrt:     return std::sqrt(a);
    case Opcode::kTan:      return ComplexTan(a);
    case Opcode::kTanh:     return ComplexTanh(a);
    default:                return 0;  // The verifier admits no other op for these types.
      // clang-format on
  }
}

}  // namespace

std::complex<double> ComplexArithmetic(Opcode opcode, std::complex<double> a,
                                       std::complex<double> b) {
  // These are exact as they are, and would be rounded twice below.
  if (opcode == Opcode::kAdd) return a + b;
  if (opcode == Opcode::kSubtract) return a - b;
  return std::complex<double>(WideArithmetic(opcode, a, b));
}

}  // namespace tensord::hlo::interpreter
