// The shape rules that the opcode table names, and the checks that they share. A rule may assume
// what the table says of its op: the numbers of operands and calls, the types and the attributes.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <span>
#include <vector>

#include "core/array/float_format.h"
#include "core/base/status_macros.h"
#include "hlo/ir/errors.h"
#include "hlo/ir/module.h"
#include "hlo/verify/shape_inference.h"

namespace tensord::hlo::rules {

using Inferred = absl::StatusOr<Shape>;
using Rule = Inferred(const Instruction&);

#define OP(opcode, name, arity, calls, traits, types, attributes, rule) Rule rule;
#include "hlo/ir/opcodes.def"  // NOLINT(readability-redundant-declaration)
#undef OP

// The largest size, offset or step. Two of them still add up to less than 2^62.
inline constexpr int64_t kMaxExtent = int64_t{1} << 60;

inline Shape ScalarShape(ElementType type) { return {type, {}}; }
// The one shape itself, or else a tuple of them.
Shape TupleUnlessSingle(std::vector<Shape> shapes);
Dims Concatenated(Dims first, const Dims& second);

absl::Status CheckStatedArray(const Instruction& op);
// Layouts are ignored.
absl::Status CheckOperand(const Instruction& op, int64_t index, const Shape& expected);
absl::Status CheckAxis(const char* what, int64_t axis, int64_t rank);
// Each is below `rank`, and none is repeated.
absl::Status CheckAxes(const char* what, const Dims& axes, int64_t rank);
absl::Status CheckCount(const char* what, size_t count, int64_t expected);
absl::Status CheckFitsInside(const char* what, const Dims& sizes, const Shape& shape);
// A distance along `axis` must be at least `lowest`, and small enough for arithmetic on addresses.
absl::Status CheckDistance(const char* what, int64_t distance, int64_t lowest, const Shape& shape,
                           int64_t axis);
absl::Status CheckSignature(const Computation& callee, const std::vector<Shape>& parameters,
                            const Shape& result);
// The callee takes a scalar for each of `arrays`, twice over, and gives one for each.
absl::Status CheckCombiner(const Computation& callee, std::span<Instruction* const> arrays);

// Checks the padding. A size is negative where more is cut off than there is.
absl::StatusOr<Dims> PaddedDims(const Shape& shape, const Padding& padding);
// Checks a window over all dimensions, and gives the number of its places along each.
absl::StatusOr<Dims> WindowCounts(const Shape& shape, const Window& window);

}  // namespace tensord::hlo::rules
