// Jacobi rotations of the rows of matrices. Step k of a sweep rotates all pairs (i, j) with
// i + j = k modulo the size at once, so a sweep meets each pair once.
#pragma once

#include <limits>

#include "compiler/expanders/matrix_ops.h"

namespace tensord::compiler::expanders {

inline double EpsilonOf(Expr real) {
  return real.type() == ElementType::kF64 ? std::numeric_limits<double>::epsilon()
                                          : std::numeric_limits<float>::epsilon();
}

// The pairs of one step. All are [batch, size].
struct RowPairs {
  RowPairs(Expr matrices, Expr step)
      : own(Iota(*step.b, kIndexType, {matrices.dim(kBatch), matrices.dim(kRows)}, 1)),
        partner(Select(own > step, step - own + own.dim(1), step - own)),
        low(Min(own, partner)),
        high(Max(own, partner)) {}

  Expr own;
  Expr partner;
  Expr low;
  Expr high;
};

// Row i becomes cosine[i] * (itself + tangent[i] * row partner[i]).
struct Rotations {
  // The smaller of the two rotations that make each pair's Hermitian 2 x 2 matrix diagonal. Both
  // rows of a pair must give the same numbers, so that they agree exactly.
  Rotations(const RowPairs& pairs, Expr low_value, Expr high_value, Expr coupling, Expr matters)
      : partner(pairs.partner) {
    const Expr gap = (high_value - low_value) * 0.5;
    const Expr root = Sqrt(gap * gap + SquaredMagnitude(coupling));
    const Expr ratio = Select((pairs.low < pairs.high) & matters,
                              Over(coupling, gap + Select(gap < 0, -root, root)), 0);
    cosine = 1 / Sqrt(1 + SquaredMagnitude(ratio));
    tangent = Select(pairs.own < partner, -ratio, Conjugate(ratio));
  }

  Expr Apply(Expr rows) const {
    const Expr mixed = rows + PerRow(tangent, rows) * TakeAlong(rows, partner, kRows);
    return Times(mixed, PerRow(cosine, rows));
  }

  Expr partner;
  Expr cosine;
  Expr tangent;
};

// A Newton step towards orthonormal rows, which undoes most of the error of many rotations.
inline Expr Reorthonormalized(Expr rows) {
  const Expr identity = Convert(OnDiagonal(rows), rows.type());
  return rows + MatMul((identity - MatMul(rows, Adjoint(rows))) * 0.5, rows);
}

}  // namespace tensord::compiler::expanders
