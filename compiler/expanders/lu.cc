// LU with partial pivoting, in the form of LAPACK's getrf. Without a library it loops over blocks
// of columns, and inside a block over single columns.
#include <algorithm>

#include "compiler/expanders/rare_ops.h"
#include "compiler/expanders/routines.h"
#include "core/array/float_format.h"

namespace tensord::compiler::expanders {
namespace {

constexpr int64_t kMostLuColumns = 32;  // In a block.

// For each matrix, the first row from `diagonal` on at which column[batch, rows] is largest.
Expr PivotRow(Expr column, Expr diagonal) {
  Expr size = Abs(RealPart(column));
  if (IsComplex(column.type())) size = size + Abs(Unary(Opcode::kImag, column));
  const Expr row = IndexAlong(column, kRows);
  size = Select(row >= diagonal, Select(Equal(size, size), size, 0), -1);
  const Expr largest = PerMatrix(Reduce(size, {kRows}, Opcode::kMaximum, -1), size);
  return Reduce(Select(Equal(size, largest), row, kMaxIndex), {kRows}, Opcode::kMinimum, kMaxIndex);
}

// Factors a block of columns, which meets the diagonal at row `first`. Gives that, the order of
// its rows, and the pivots.
Exprs FactorLuBlock(Expr block, Expr first) {
  const auto step = [](Expr j, const Exprs& state, const Exprs& fixed) -> Exprs {
    const Expr diagonal = fixed[0] + j;
    const Expr pivot =
        PivotRow(Reshape(DynamicSlice(state[0], kColumns, j, 1), state[1].dims()), diagonal);
    const Expr own = IndexAlong(state[1], kRows);
    const Expr other = PerMatrix(pivot, own);
    const Expr source =
        Select(Equal(own, diagonal), other, Select(Equal(own, other), diagonal, own));
    const Expr a = TakeAlong(state[0], source, kRows);
    const Expr top = DynamicSlice(a, kRows, diagonal, 1);
    const Expr below = DynamicSlice(a, kColumns, j, 1);
    const Expr divisor = PerMatrix(DynamicSlice(top, kColumns, j, 1), below);
    const Expr factors = PerRow(Select(Equal(divisor, 0), below, below / divisor), a);
    const Expr column = IndexAlong(a, kColumns);
    const Expr eliminated = Select(column > j, a - factors * PerColumn(top, a), factors);
    return {Select((IndexAlong(a, kRows) > diagonal) & (column >= j), eliminated, a),
            TakeAlong(state[1], source, kRows),
            DynamicUpdate(state[2], 1, j, Reshape(pivot, {-1, 1}))};
  };
  Builder& b = *block.b;
  const Exprs start = {block, Iota(b, kIndexType, {block.dim(kBatch), block.dim(kRows)}, kRows),
                       Full(b, kIndexType, {block.dim(kBatch), block.dim(kColumns)}, 0)};
  return Loop(block.dim(kColumns), start, {first}, step);
}

// Solves for the block's rows to its right, and subtracts their part from the rows below.
Expr UpdateBeyondBlock(Expr a, Expr block, Expr first) {
  const int64_t width = block.dim(kColumns);
  const Expr corner = DynamicSlice(block, kRows, first, width);
  const Expr rows = DynamicSlice(a, kRows, first, width);
  const Expr upper = SolveLower(Select(OnDiagonal(corner), 1, corner), rows);
  const Expr is_beyond =
      (IndexAlong(a, kRows) >= first + width) & (IndexAlong(a, kColumns) >= first + width);
  return DynamicUpdate(Select(is_beyond, a - MatMul(block, upper), a), kRows, first,
                       Select(IndexAlong(rows, kColumns) >= first + width, upper, rows));
}

Exprs FactorLu(Expr a) {
  const int64_t count = std::min(a.dim(kRows), a.dim(kColumns));
  const Blocking blocks(count, kMostLuColumns);
  const auto step = [&](Expr trip, const Exprs& state, const Exprs& /*fixed*/) -> Exprs {
    const Expr first = trip * blocks.width;
    const Exprs block = FactorLuBlock(DynamicSlice(state[0], kColumns, first, blocks.width), first);
    Expr all = block[0];
    if (state[0].dim(kColumns) > blocks.width) {
      all = DynamicUpdate(TakeAlong(state[0], block[1], kRows), kColumns, first, block[0]);
      all = UpdateBeyondBlock(all, block[0], first);
    }
    return {all, DynamicUpdate(state[1], 1, first, block[2]), TakeAlong(state[2], block[1], kRows)};
  };
  // Zeros in a row or a column are never a better pivot than the diagonal.
  const Expr padded = Pad(Pad(a, kRows, 0, blocks.padding, 0), kColumns, 0, blocks.padding, 0);
  const Exprs start = {padded, Full(*a.b, kIndexType, {a.dim(kBatch), count + blocks.padding}, 0),
                       Iota(*a.b, kIndexType, {a.dim(kBatch), padded.dim(kRows)}, kRows)};
  const Exprs done = Loop(blocks.count, start, {}, step);
  return {Slice(Slice(done[0], kRows, 0, a.dim(kRows)), kColumns, 0, a.dim(kColumns)),
          Slice(done[1], 1, 0, count), Slice(done[2], 1, 0, a.dim(kRows))};
}

}  // namespace

Op ExpandLu(Builder& b, Op call, const Job& job) {
  if (!CheckTakesMatrices(b, call, 1)) return nullptr;
  const Expr x{&b, call->operand(0)};
  const Shape pivots = VectorsShape(x, kIndexType, std::min(x.dim(-2), x.dim(-1)));
  const Shape order = VectorsShape(x, kIndexType, x.dim(-2));
  if (!CheckCallShape(b, call, "the result", Shape::Tuple({x.op->shape, pivots, order}),
                      call->shape)) {
    return nullptr;
  }
  if (x.count() == 0) {
    return b.Tuple({x.op, b.IntegerSplat(kIndexType, 0, pivots.dims()),
                    b.Iota(kIndexType, order.dims(), order.rank() - 1)});
  }
  const Expr a = AsMatrices(x);
  const Routine routine = RoutineOn(Routine::Kind::kLu, a);
  if (!SuitsLibrary(routine, job)) return ResultsOfCall(call, FactorLu(a));
  const Exprs found = CallRoutine(routine, {Transposed(a)});
  // cuSOLVER can drop a NaN altogether, so the input says from which column on there are some.
  const Expr column = IndexAlong(a, kColumns);
  const Expr first = PerMatrix(Reduce(Select(Equal(a, a), routine.columns, column),
                                      {kRows, kColumns}, Opcode::kMinimum, routine.columns),
                               a);
  const Expr is_valid = (IndexAlong(a, kRows) < Min(first, routine.rows - 1)) | (column < first);
  return ResultsOfCall(call, {NanWhereNot(is_valid, Transposed(found[0])), found[2] - 1, found[3]});
}

}  // namespace tensord::compiler::expanders
