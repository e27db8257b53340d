// Runs a computation of scalars at every index of arrays.
#pragma once

#include <cstddef>

#include "compiler/expanders/expr.h"

namespace tensord::compiler::expanders {

// Whether all that the root needs is elementwise ops, constants and tuples, on scalars.
bool IsElementwise(const hlo::Computation& computation);

// The value that `target`, an instruction of an elementwise computation, takes at each index.
Expr Vectorize(const hlo::Computation& computation, Op target, const Exprs& arguments);

// The results of any computation at each index; through a loop unless it is elementwise.
Exprs Apply(const hlo::Computation& computation, const Exprs& arguments);

// The `count` results of a variadic op, even if the builder has failed.
Exprs Results(Expr x, size_t count);

// `first`, then `second`: the arguments of a combiner, or the operands of a reduction.
Exprs Joined(Exprs first, const Exprs& second);

}  // namespace tensord::compiler::expanders
