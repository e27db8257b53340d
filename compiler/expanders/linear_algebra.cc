// Cholesky and triangular-solve, on [batch, rows, columns]. Without a library, both loop over
// blocks, and inside a block over single columns or rows. Every trip has the same shapes: the part
// of the answer that is not known yet is zero, so it adds nothing to the products that include it.
#include <algorithm>

#include "compiler/expanders/rare_ops.h"
#include "compiler/expanders/routines.h"

namespace tensord::compiler::expanders {
namespace {

constexpr int64_t kMaxBlock = 48;

// The lower triangle, extended by an identity to a whole number of blocks.
Expr PaddedLowerTriangle(Expr a, const Blocking& blocks) {
  const Expr padded = Pad(Pad(a, kRows, 0, blocks.padding, 0), kColumns, 0, blocks.padding, 0);
  const Expr row = IndexAlong(padded, kRows);
  const Expr lower = Select(row >= IndexAlong(padded, kColumns), padded, 0);
  return Select(OnDiagonal(padded) & (row >= a.dim(kRows)), 1, lower);
}

// Factors a block of columns, which meets the diagonal at row `first`.
Expr FactorPanel(Expr panel, Expr first) {
  const auto step = [](Expr j, const Exprs& state, const Exprs& fixed) -> Exprs {
    const Expr factor = state[0];
    const Expr diagonal = fixed[1] + j;
    const Expr column = DynamicSlice(fixed[0], kColumns, j, 1) -
                        MatMul(factor, Adjoint(DynamicSlice(factor, kRows, diagonal, 1)));
    const Expr pivot = Sqrt(RealPart(DynamicSlice(column, kRows, diagonal, 1)));
    const Expr root = PerMatrix(Convert(pivot, column.type()), column);
    const Expr row = IndexAlong(column, kRows);
    const Expr done = Select(row > diagonal, column / root, Select(row < diagonal, 0, root));
    return {DynamicUpdate(factor, kColumns, j, done)};
  };
  return Loop(panel.dim(kColumns), {FullLike(panel, 0)}, {panel, first}, step)[0];
}

Expr LowerCholesky(Expr a) {
  const int64_t size = a.dim(kRows);
  const Blocking blocks(size, kMaxBlock);
  const auto step = [&](Expr block, const Exprs& state, const Exprs& fixed) -> Exprs {
    const Expr factor = state[0];
    const Expr first = block * blocks.width;
    Expr panel = DynamicSlice(fixed[0], kColumns, first, blocks.width);
    if (blocks.count > 1) {
      panel = panel - MatMul(factor, Adjoint(DynamicSlice(factor, kRows, first, blocks.width)));
    }
    return {DynamicUpdate(factor, kColumns, first, FactorPanel(panel, first))};
  };
  const Expr padded = PaddedLowerTriangle(a, blocks);
  const Expr factor = Loop(blocks.count, {FullLike(padded, 0)}, {padded}, step)[0];
  return Slice(Slice(factor, kRows, 0, size), kColumns, 0, size);
}

// A matrix whose factoring met a pivot that is not positive becomes all NaN.
Expr CheckedCholesky(Expr a, const Job& job) {
  const auto is_positive = [](Expr factor) {
    return Reduce(RealPart(DiagonalOf(factor)) > 0, {1}, Opcode::kAnd, 1);
  };
  const Routine routine = RoutineOn(Routine::Kind::kCholesky, a);
  if (!SuitsLibrary(routine, job)) {
    const Expr factor = LowerCholesky(a);
    return NanUnless(is_positive(factor), factor);
  }
  const Exprs found = CallRoutine(routine, {Transposed(a)});
  return NanUnless(
      is_positive(found[0]) & Equal(found[1], 0),
      Select(IndexAlong(a, kRows) >= IndexAlong(a, kColumns), Transposed(found[0]), 0));
}

Expr SubstituteRows(Expr lower, Expr rhs) {
  const auto step = [](Expr i, const Exprs& state, const Exprs& fixed) -> Exprs {
    const Expr coefficients = DynamicSlice(fixed[0], kRows, i, 1);
    const Expr rest = DynamicSlice(fixed[1], kRows, i, 1) - MatMul(coefficients, state[0]);
    const Expr pivot = PerMatrix(DynamicSlice(coefficients, kColumns, i, 1), rest);
    return {DynamicUpdate(state[0], kRows, i, rest / pivot)};
  };
  return Loop(lower.dim(kRows), {FullLike(rhs, 0)}, {lower, rhs}, step)[0];
}

}  // namespace

Expr SolveLower(Expr a, Expr rhs) {
  const Blocking blocks(a.dim(kRows), kMaxBlock);
  const auto step = [&](Expr block, const Exprs& state, const Exprs& fixed) -> Exprs {
    const Expr first = block * blocks.width;
    const Expr rows = DynamicSlice(fixed[0], kRows, first, blocks.width);
    Expr rest = DynamicSlice(fixed[1], kRows, first, blocks.width);
    if (blocks.count > 1) rest = rest - MatMul(rows, state[0]);
    const Expr solved = SubstituteRows(DynamicSlice(rows, kColumns, first, blocks.width), rest);
    return {DynamicUpdate(state[0], kRows, first, solved)};
  };
  const Expr padded = Pad(rhs, kRows, 0, blocks.padding, 0);
  const Expr x =
      Loop(blocks.count, {FullLike(padded, 0)}, {PaddedLowerTriangle(a, blocks), padded}, step)[0];
  return Slice(x, kRows, 0, a.dim(kRows));
}

// Numbering the unknowns backwards makes an upper triangle a lower one.
Expr SolveUpper(Expr a, Expr rhs) {
  return Reverse(SolveLower(Reverse(Reverse(a, kRows), kColumns), Reverse(rhs, kRows)), kRows);
}

Op ExpandCholesky(Builder& b, Op cholesky, const Job& job) {
  if (cholesky->shape.element_count() == 0) return cholesky->operand(0);
  const Expr a = AsMatrices({&b, cholesky->operand(0)});
  const bool lower = cholesky->get<hlo::TriangularSpec>().lower;
  const Expr factor = lower ? CheckedCholesky(a, job) : Adjoint(CheckedCholesky(Adjoint(a), job));
  return FromMatrices(factor, cholesky->shape);
}

Op ExpandTriangularSolve(Builder& b, Op solve, const Job& job) {
  if (solve->shape.element_count() == 0) return solve->operand(1);
  using Kind = hlo::TriangularSpec::Transpose;
  const auto& spec = solve->get<hlo::TriangularSpec>();
  Expr a = AsMatrices({&b, solve->operand(0)});
  Expr rhs = AsMatrices({&b, solve->operand(1)});
  // To a library our arrays are their transposes, so it solves the transposed equation.
  Routine routine = RoutineOn(Routine::Kind::kTriangularSolve, rhs);
  std::swap(routine.rows, routine.columns);
  routine.left = !spec.left_side;
  routine.lower = !spec.lower;
  routine.unit_diagonal = spec.unit_diagonal;
  routine.transpose = static_cast<Routine::Transpose>(spec.transpose);
  if (SuitsLibrary(routine, job))
    return FromMatrices(CallRoutine(routine, {rhs, a})[0], solve->shape);
  if (spec.unit_diagonal) a = Select(OnDiagonal(a), 1, a);
  if (spec.transpose == Kind::kAdjoint) a = Conjugate(a);
  // x a = rhs is the transpose of a' x' = rhs'.
  const bool transposed = (spec.transpose != Kind::kNone) == spec.left_side;
  if (transposed) a = Transposed(a);
  if (!spec.left_side) rhs = Transposed(rhs);
  const Expr x = spec.lower != transposed ? SolveLower(a, rhs) : SolveUpper(a, rhs);
  return FromMatrices(spec.left_side ? x : Transposed(x), solve->shape);
}

}  // namespace tensord::compiler::expanders
