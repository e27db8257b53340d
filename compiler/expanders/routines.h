// Hands factorisations and Fourier transforms to the device's libraries.
#pragma once

#include <optional>

#include "compiler/expanders/matrix_ops.h"
#include "compiler/pass.h"
#include "core/plan/routine.h"

namespace tensord::compiler::expanders {

// A routine on a[batch, rows, columns], once that is transposed.
Routine RoutineOn(Routine::Kind kind, Expr a);

// False if the device lacks it, or generated code is faster.
bool SuitsLibrary(const Routine& routine, const Job& job);

// Takes the arrays that it updates or reads, and gives those that it updates or writes.
Exprs CallRoutine(const Routine& routine, const Exprs& inputs);

// `succeeded` has a pred for each item of the batch.
Expr NanUnless(Expr succeeded, Expr x);

// Libraries may drop a NaN that they should scale by, and go on with finite numbers. So what
// follows from one has to be marked. These give its first place for each item of the batch, or
// kMaxIndex: in values[batch, count], and among the columns of an upper triangle that is stored
// transposed.
Expr FirstNan(Expr values);
Expr FirstNanColumn(Expr transposed);
// `is_valid` has the shape of `x`.
Expr NanWhereNot(Expr is_valid, Expr x);

// An iteration may never end on a matrix that is not finite, so it gets `matrices`, in which the
// identity stands in for those and for zeros. Unless the method scales by itself, as LAPACK does,
// the others are scaled to about 1.
struct Normalized {
  Normalized(Expr a, bool scales_by_itself);

  // Of eigenvalues or singular values, which are [batch, count].
  Expr Rescaled(Expr values) const;

  Expr scale;
  Expr is_finite;
  Expr matrices;
};

}  // namespace tensord::compiler::expanders
