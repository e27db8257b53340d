#include "tests/compiler/random/value.h"

#include <algorithm>

#include "core/array/float_format.h"

namespace tensord::random_programs {
namespace {

double SmallestNormal(ElementType type) {
  return std::ldexp(1.0, 1 - FormatOf(RealPartType(type)).bias);
}

// The largest odd number up to `limit`, but no more than a few digits' worth.
int64_t ModulusFor(double limit) {
  const auto modulus = static_cast<int64_t>(std::clamp(limit, 3.0, 61.0));
  return modulus % 2 == 0 ? modulus - 1 : modulus;
}

Value IntegerToFloat(const Value& v, ElementType type) {
  if (v.type() == ElementType::kPred) return {Convert(v.x, type), 1};
  const int64_t modulus = ModulusFor(std::min(ExactLimit(type), 13.0));
  const Expr wide = BitWidth(v.type()) < 8 ? Convert(v.x, ElementType::kS8) : v.x;
  return {Convert(wide % modulus, type), static_cast<double>(modulus - 1)};
}

}  // namespace

double ExactLimit(ElementType type) {
  if (type == ElementType::kF8E3M4) return 15;  // Its largest number is 15.5.
  return std::ldexp(1.0, std::min(FormatOf(RealPartType(type)).mantissa_bits + 1, 24));
}

double Roundoff(ElementType type) {
  return std::ldexp(1.0, -FormatOf(RealPartType(type)).mantissa_bits - 1);
}

double FunctionError(ElementType type) { return Roundoff(type) * (BitWidth(type) > 16 ? 64 : 2); }

Value Merged(Expr x, const Value& a, const Value& b) {
  return {x, std::max(a.bound, b.bound), std::max(a.error, b.error)};
}

Value Rounded(Expr x, double bound, double error) {
  // A subnormal may be flushed.
  return {x, bound, error + Roundoff(x.type()) * (bound + error) + SmallestNormal(x.type())};
}

Value Tamed(const Value& v, double limit) {
  if (v.bound <= limit) return v;
  if (!v.exact()) return Scaled(v, std::exp2(std::floor(std::log2(limit / v.bound))));
  if (IsComplex(v.type())) {
    const Value re = Tamed(v.Moved(RealPart(v.x)), limit / 2);
    const Value im = Tamed(v.Moved(Unary(Opcode::kImag, v.x)), limit / 2);
    return {Binary(Opcode::kComplex, re.x, im.x), re.bound + im.bound};
  }
  const int64_t modulus = ModulusFor(std::min(limit + 1, ExactLimit(v.type())));
  return {v.x % modulus, static_cast<double>(modulus - 1)};
}

Value Cast(const Value& v, ElementType type) {
  if (v.type() == type) return v;
  if (IsComplex(v.type()) && !IsComplex(type)) return Cast(v.Moved(RealPart(v.x)), type);
  if (!IsInexact(type)) return {Convert(v.x, type)};
  if (!IsInexact(v.type())) return IntegerToFloat(v, type);
  const Value tamed = Tamed(v, ExactLimit(type));
  const Expr converted = Convert(tamed.x, type);
  return v.exact() ? tamed.Moved(converted) : Rounded(converted, tamed.bound, tamed.error);
}

Value Resized(const Value& v, const Dims& dims) {
  if (v.dims() == dims) return v;
  const int64_t count = Shape(v.type(), dims).element_count();
  Expr flat = Reshape(v.x, {-1});
  if (count > flat.count()) {
    flat = Reshape(Broadcast(flat, {CeilDivide(count, flat.count()), flat.count()}, {1}), {-1});
  }
  return v.Moved(Reshape(Slice(flat, 0, 0, count), dims));
}

Value Sum(Opcode opcode, const Value& a, const Value& b) {
  if (!IsInexact(a.type())) return {Binary(opcode, a.x, b.x)};
  const Value x = Tamed(a, ExactLimit(a.type()) / 2);
  const Value y = Tamed(b, ExactLimit(a.type()) / 2);
  const Value sum{Binary(opcode, x.x, y.x), x.bound + y.bound, x.error + y.error};
  return sum.exact() ? sum : Rounded(sum.x, sum.bound, sum.error);
}

Value Product(const Value& a, const Value& b) {
  if (!IsInexact(a.type())) return {a.x * b.x};
  const double limit = ExactLimit(a.type());
  const Value x = Tamed(a, std::floor(std::sqrt(limit)));
  const Value y = Tamed(b, std::floor(limit / std::max(x.bound, 1.0)));
  const double error = x.error * y.bound + y.error * x.bound + x.error * y.error;
  const Value product{x.x * y.x, x.bound * y.bound};
  return x.exact() && y.exact() ? product : Rounded(product.x, product.bound, error);
}

Value Scaled(const Value& v, double factor) {
  const double bound = v.bound * factor;
  // The factor itself is rounded too.
  return Rounded(v.x * factor, bound, v.error * factor + bound * Roundoff(v.type()));
}

}  // namespace tensord::random_programs
