// What each op accepts, and the shape that it gives.
#pragma once

#include <absl/status/statusor.h>

#include "hlo/ir/module.h"

namespace tensord::hlo {

// Checks an instruction's operands, attributes and called computations, whose own shapes must be
// valid, and gives its shape, in no particular layout. What they leave open, such as the sizes of a
// reshape, comes from `instruction.shape`. A dot or convolution with no array shape yet has the
// type of its first operand.
absl::StatusOr<Shape> InferShape(const Instruction& instruction);

// The same, and the result must equal `instruction.shape` but for layouts.
absl::Status CheckShape(const Instruction& instruction);

// Whether the opcode table lets the op's first operand have this type.
bool AcceptsType(Opcode opcode, ElementType type);

// Default attributes of the kind that the op carries.
Attributes DefaultAttributes(Opcode opcode);

// The number of places where a window fits along a dimension of this size. Both must be verified.
int64_t WindowCount(int64_t size, const WindowDimension& window);

// The dimensions below `rank` that are in neither list, ascending.
Dims OtherDimensions(int64_t rank, const Dims& taken, const Dims& also_taken = {});

// values[axes[0]], values[axes[1]], ...
Dims Pick(const Dims& values, const Dims& axes);

}  // namespace tensord::hlo
