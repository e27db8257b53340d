// Makes, prints and compares literals in tests.
#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <ostream>
#include <random>
#include <string>
#include <string_view>
#include <vector>

#include "tensord/literal.h"

namespace tensord {

// "f32[2] {1, 2}", or "f32[2,2]{0,1} {{1, 2}, {3, 4}}" for the same values in another layout.
// Bad text fails the test.
Literal ParseLiteral(std::string_view text);
// For GoogleTest: the shape and the first elements, in row-major order.
void PrintTo(const Literal& literal, std::ostream* out);

enum class Values : uint8_t {
  kModerate,   // Floats in [-1, 1], or [0.5, 2] without a sign; integers in [-8, 8] where they fit.
  kEdgeCases,  // Half are zeros, ones, extremes, infinities and NaNs; the rest have random bits.
};

// In the shape's layout. The same seed gives the same values on every platform.
Literal RandomLiteral(const Shape& shape, std::mt19937_64& random,
                      Values values = Values::kModerate);

// Integers and pred are always exact, any NaN matches any other, and infinities must match.
enum class Tolerance : uint8_t {
  kExact,  // The same value, with the sign of zero.
  kEqual,  // -0 equals +0, and subnormals may be flushed.
  kClose,  // Within RelativeTolerance of each expected element, or within the smallest normal.
  kSum,    // As kClose, but relative to the largest finite expected element.
};

// 2^-6 for bf16, 2^-8 for f16, 1e-5 for f32 and c64, 1e-12 for f64 and c128, and otherwise 0.
double RelativeTolerance(ElementType type);

// Ignores layouts. A failure says how many elements differ, where the worst is and by how much.
// `slack` multiplies the relative tolerance, for long chains of roundings.
testing::AssertionResult LiteralsMatch(const Literal& actual, const Literal& expected,
                                       Tolerance tolerance = Tolerance::kExact, double slack = 1);
testing::AssertionResult LiteralsMatch(const std::vector<Literal>& actual,
                                       const std::vector<Literal>& expected,
                                       Tolerance tolerance = Tolerance::kExact, double slack = 1);

}  // namespace tensord
