// A program with symbolic sizes computes them as small arrays of integers. Once the arguments'
// sizes are given, those arrays are known while the program is being read.
#pragma once

#include <optional>

#include "hlo/builder/builder.h"

namespace tensord::hlo::stablehlo {

// A size that a type leaves open. A shape that may have such sizes is called a pattern.
inline constexpr int64_t kAnySize = -1;

bool HasOpenSizes(const Shape& pattern);
bool Fits(const Shape& shape, const Shape& pattern);
// With 1 for each open size, which makes it a valid shape.
Shape Closed(const Shape& pattern);

// Whether it is a constant of the kind that sizes are computed from.
bool IsKnown(Op op);
// Its elements in row-major order, if it is.
std::optional<Dims> KnownIntegers(Op op);
// A known constant with the value of `op` if that follows from known ones, or else `op`.
Op Fold(Op op, Builder& b);

}  // namespace tensord::hlo::stablehlo
