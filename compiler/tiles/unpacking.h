// Quantised weights become floats by bit operations on whole words. Conversion
// instructions would take longer than reading the weights does.
#pragma once

#include "compiler/codegen/values.h"

namespace tensord::compiler {

// The value of `op`, if it converts a field of each byte of a vector, plus a constant. Else null.
Value UnpackIntegers(Nest& nest, const Machine& machine, ValueEmitter& values,
                     const hlo::Instruction& op, const Index& index);

// The same as f32 for a CPU with AVX-512, which looks fields of up to four bits up in a register.
Value LookUpIntegers(Nest& nest, const Target& target, ValueEmitter& values,
                     const hlo::Instruction& op, const Index& index);

}  // namespace tensord::compiler
