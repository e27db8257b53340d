// Hands factorisations and Fourier transforms to the device's libraries.
#pragma once

#include <optional>

#include "compiler/expanders/matrix_ops.h"
#include "compiler/pass.h"
#include "core/routine.h"

namespace tensord::compiler::expanders {

// A routine on a[batch, rows, columns], once that is transposed.
Routine RoutineOn(Routine::Kind kind, Expr a);

// False if the device lacks it, or generated code is faster.
bool SuitsLibrary(const Routine& routine, const Job& job);

// Takes the arrays that it updates or reads, and gives those that it updates or writes.
Exprs CallRoutine(const Routine& routine, const Exprs& inputs);

// `succeeded` has a pred for each item of the batch.
Expr NanUnless(Expr succeeded, Expr x);

// Libraries may never return from a matrix that is not finite, and may overflow on a large one. So
// they get `matrices`, which are scaled to about 1. The identity stands in for the others, and for
// zeros.
struct Normalized {
  explicit Normalized(Expr a);

  // Of eigenvalues or singular values, which are [batch, count].
  Expr Rescaled(Expr values) const;

  Expr scale;
  Expr is_finite;
  Expr matrices;
};

}  // namespace tensord::compiler::expanders
