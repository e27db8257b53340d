// The elementwise ops on complex numbers, in terms of real ones.
#pragma once

#include <optional>
#include <vector>

#include "compiler/expanders/expr.h"

namespace tensord::compiler::expanders {

struct Complex {
  Expr re;
  Expr im;
};

Expr Magnitude(Complex z);
// Orders by real part, then by imaginary part.
Expr CompareComplex(hlo::Direction direction, Complex z, Complex w);

// Any elementwise op whose operands and result are all complex, if it is defined for them.
std::optional<Complex> ComplexFunction(Opcode opcode, const std::vector<Complex>& operands);

}  // namespace tensord::compiler::expanders
