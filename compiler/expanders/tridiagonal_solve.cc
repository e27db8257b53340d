// Gaussian elimination on three diagonals, with partial pivoting.
//
// A row is [batch, 1, 3 + columns]: three neighbouring coefficients, and its right-hand sides.
#include "compiler/expanders/exported_calls.h"
#include "compiler/expanders/matrix_ops.h"

namespace tensord::compiler::expanders {
namespace {

constexpr int64_t kBand = 3;

Expr BandEntry(Expr row, int64_t index) { return Slice(row, kColumns, index, index + 1); }
Expr RightHandSides(Expr row) { return Slice(row, kColumns, kBand, row.dim(kColumns)); }
Expr SpreadLike(Expr one, Expr like) { return Broadcast(one, like.dims(), {0, 1, 2}); }

// Once a row's first coefficient is zero, the others move up.
Expr WithoutFirstEntry(Expr row) {
  return Concatenate({Pad(Slice(row, kColumns, 1, kBand), kColumns, 0, 1, 0), RightHandSides(row)},
                     kColumns);
}

// Of the row that is carried along and the next one, the larger becomes a row of the triangle.
Exprs EliminateInBand(Expr step, const Exprs& state, const Exprs& rows) {
  const Expr carried = state[0];
  const Expr next = DynamicSlice(rows[0], kRows, step + 1, 1);
  const Expr swaps = SpreadLike(Abs(BandEntry(next, 0)) > Abs(BandEntry(carried, 0)), next);
  const Expr pivot = Select(swaps, next, carried);
  const Expr other = Select(swaps, carried, next);
  const Expr factor = SpreadLike(BandEntry(other, 0) / BandEntry(pivot, 0), pivot);
  return {WithoutFirstEntry(other - factor * pivot), DynamicUpdate(state[1], kRows, step, pivot)};
}

// The state is the solution, with two rows of zeros after its end.
Exprs SubstituteInBand(Expr step, const Exprs& state, const Exprs& triangle) {
  const Expr position = (triangle[0].dim(kRows) - 1) - step;
  const Expr row = DynamicSlice(triangle[0], kRows, position, 1);
  Expr value = RightHandSides(row);
  for (int64_t ahead = 1; ahead < kBand; ++ahead) {
    const Expr known = DynamicSlice(state[0], kRows, position + ahead, 1);
    value = value - SpreadLike(BandEntry(row, ahead), value) * known;
  }
  return {DynamicUpdate(state[0], kRows, position, value / SpreadLike(BandEntry(row, 0), value))};
}

}  // namespace

Exprs SolveTridiagonal(Expr lower, Expr diagonal, Expr upper, Expr rhs) {
  const int64_t size = rhs.dim(kRows);
  upper = Pad(Slice(upper, 1, 0, size - 1), 1, 0, 1, 0);
  const Expr rows = Concatenate({Stack({lower, diagonal, upper}, kColumns), rhs}, kColumns);
  const Expr triangle = Loop(size, {WithoutFirstEntry(Slice(rows, kRows, 0, 1)), rows},
                             {Pad(rows, kRows, 0, 1, 0)}, EliminateInBand)[1];
  const Expr solved =
      Loop(size, {Pad(FullLike(rhs, 0), kRows, 0, kBand - 1, 0)}, {triangle}, SubstituteInBand)[0];
  return {Slice(solved, kRows, 0, size),
          Reduce(Equal(BandEntry(triangle, 0), 0), {kRows, kColumns}, Opcode::kOr, 0)};
}

}  // namespace tensord::compiler::expanders
