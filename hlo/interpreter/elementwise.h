// The elementwise ops, on one element. Each computes widely, and rounds or wraps its result once.
#pragma once

#include <complex>
#include <cstdint>

#include "hlo/ir/module.h"
#include "hlo/ir/scalar.h"

namespace tensord::hlo::interpreter {

// `operands` has an element for each of the op's operands.
Scalar ApplyElementwise(const Instruction& op, const Scalar* operands);

// An op without attributes whose result has the type of its operands. A unary op ignores `b`.
Scalar Arithmetic(Opcode opcode, const Scalar& a, const Scalar& b);
std::complex<double> ComplexArithmetic(Opcode opcode, std::complex<double> a,
                                       std::complex<double> b);

// Integers that compare as the values do, for floats in the total order. Not for complex numbers.
int64_t OrderKey(const Scalar& value);

}  // namespace tensord::hlo::interpreter
