// An array in a random program, and what is known of it whatever the compiler does.
//
// Most floats hold small integers, on which every order of evaluation gives the same result. Only
// those may meet a discontinuous op. The others carry a bound on their error, which becomes the
// tolerance of the result they end in.
#pragma once

#include <cmath>
#include <limits>

#include "compiler/expanders/arrays.h"

namespace tensord::random_programs {

using namespace compiler::expanders;  // NOLINT(google-build-using-namespace)
using compiler::expanders::Slice;     // Not the Slice of a plan.

// The bound of floats with arbitrary bits, which may only be moved.
inline constexpr double kOpaque = std::numeric_limits<double>::infinity();

struct Value {
  Expr x;
  // Both are 0 for pred and the integers, and measure |real part| + |imaginary part|.
  double bound = 0;  // Of the magnitude.
  double error = 0;  // From the result of exact arithmetic.

  ElementType type() const { return x.type(); }
  const Dims& dims() const { return x.dims(); }
  bool exact() const { return error == 0; }
  bool opaque() const { return std::isinf(bound); }
  // The same elements, rearranged.
  Value Moved(Expr to) const { return {to, bound, error}; }
};

inline bool IsInexact(ElementType type) { return IsFloat(type) || IsComplex(type); }
// Whether a type has the digits for results that round.
inline bool CanRound(ElementType type) { return IsFloat(type) && BitWidth(type) >= 16; }
// Up to here the type holds every integer.
double ExactLimit(ElementType type);
// The relative error of one rounding, and of one library function.
double Roundoff(ElementType type);
double FunctionError(ElementType type);

// `x`, each of whose elements is one of `a` or `b`.
Value Merged(Expr x, const Value& a, const Value& b);
// `x`, after one more rounding.
Value Rounded(Expr x, double bound, double error);

// Brings a float's bound down to `limit`: integers by a remainder, others by a power of two.
Value Tamed(const Value& v, double limit);
// Converts, taming as needed. Only exact values may become pred, integers or narrow floats.
Value Cast(const Value& v, ElementType type);
// Repeats or cuts the elements of a value that has some.
Value Resized(const Value& v, const Dims& dims);

// `opcode` is add or subtract.
Value Sum(Opcode opcode, const Value& a, const Value& b);
Value Product(const Value& a, const Value& b);
// Of floats that CanRound.
Value Scaled(const Value& v, double factor);

}  // namespace tensord::random_programs
