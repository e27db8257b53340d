// QR by Householder reflectors I - tau v v*, and their product, in the forms of LAPACK's geqrf and
// orgqr. Without a library, both loop over blocks of reflectors, and apply a block with matrix
// products. They work on transposes, so each column of the caller's matrix, and each v, is a
// contiguous row here.
#include <algorithm>

#include "compiler/expanders/rare_ops.h"
#include "compiler/expanders/routines.h"

namespace tensord::compiler::expanders {
namespace {

constexpr int64_t kMostReflectors = 32;  // In a block.

// The vectors that lie packed in a block of rows, which meets the diagonal at column `first`.
Expr UnpackVectors(Expr packed, Expr first) {
  const Expr diagonal = IndexAlong(packed, kRows) + first;
  const Expr column = IndexAlong(packed, kColumns);
  return Select(column > diagonal, packed, Convert(Equal(column, diagonal), packed.type()));
}

// The conjugate of the triangle T for which the block's product is I - V T V*. With D = diag(taus),
// T = (I + D (the part of V* V above the diagonal))^-1 D, which also holds where a tau is zero.
Expr BlockWeights(Expr vectors, Expr taus) {
  const Expr overlaps = MatMul(vectors, Adjoint(vectors));
  const Expr factors = PerRow(Conjugate(taus), overlaps);
  return SolveUpper(Select(OnDiagonal(overlaps), 1, factors * overlaps),
                    Select(OnDiagonal(overlaps), factors, 0));
}

Expr Reflect(Expr rows, Expr vectors, Expr weights) {
  return rows - MatMul(MatMul(MatMul(rows, Adjoint(vectors)), weights), vectors);
}

struct Reflector {
  Expr packed;  // The row as geqrf leaves it: its part of R, then the rest of v.
  Expr tau;     // [batch].
};

// The reflector that clears one row beyond `diagonal`, and leaves a real number there.
Reflector ReflectorFor(Expr row, Expr diagonal) {
  const Expr column = IndexAlong(row, kColumns);
  const Expr scale = ScaleOf(Select(column >= diagonal, row, 0));
  const Expr x = Over(row, PerMatrix(scale, row));
  const Expr head = Reshape(DynamicSlice(x, kColumns, diagonal, 1), {-1});
  const Expr tail =
      Reduce(Select(column > diagonal, SquaredMagnitude(x), 0), {kRows, kColumns}, Opcode::kAdd, 0);
  const Expr norm = Sqrt(SquaredMagnitude(head) + tail);
  const Expr is_done = Equal(tail, 0) & Equal(head, Convert(RealPart(head), head.type()));
  // The sign that avoids cancellation.
  const Expr beta = Select(is_done, RealPart(head), Select(RealPart(head) < 0, norm, -norm));
  const Expr gap = head - Convert(beta, head.type());
  const Expr rest = x * PerMatrix(Select(is_done, 0, 1 / gap), x);
  const Expr pivot = PerMatrix(Convert(beta * scale, row.type()), row);
  return {Select(column > diagonal, rest, Select(column < diagonal, row, pivot)),
          Select(is_done, 0, Over(-gap, beta))};
}

// Gives the factored block and its taus.
Exprs FactorBlock(Expr block, Expr first) {
  const auto step = [](Expr j, const Exprs& state, const Exprs& fixed) -> Exprs {
    const Expr rows = state[0];
    const Expr diagonal = fixed[0] + j;
    const auto [packed, tau] = ReflectorFor(DynamicSlice(rows, kRows, j, 1), diagonal);
    const Expr v = PerColumn(UnpackVectors(packed, diagonal), rows);
    const Expr overlaps = Reduce(rows * Conjugate(v), {kColumns}, Opcode::kAdd, 0);
    const Expr reflected = rows - PerRow(overlaps * PerMatrix(Conjugate(tau), overlaps), rows) * v;
    const Expr row = IndexAlong(rows, kRows);
    return {Select(row > j, reflected, Select(row < j, rows, PerColumn(packed, rows))),
            DynamicUpdate(state[1], 1, j, Reshape(tau, {-1, 1}))};
  };
  const Expr taus = Full(*block.b, block.type(), {block.dim(kBatch), block.dim(kRows)}, 0);
  return Loop(block.dim(kRows), {block, taus}, {first}, step);
}

}  // namespace

Exprs QrOfTransposes(Expr a) {
  const int64_t count = std::min(a.dim(kRows), a.dim(kColumns));
  const Blocking blocks(count, kMostReflectors);
  const auto step = [&](Expr block, const Exprs& state, const Exprs& /*fixed*/) -> Exprs {
    Expr rows = state[0];
    const Expr first = block * blocks.width;
    const Exprs factored = FactorBlock(DynamicSlice(rows, kRows, first, blocks.width), first);
    if (rows.dim(kRows) > blocks.width) {
      const Expr vectors = UnpackVectors(factored[0], first);
      rows = Select(IndexAlong(rows, kRows) < first, rows,
                    Reflect(rows, vectors, BlockWeights(vectors, factored[1])));
    }
    return {DynamicUpdate(rows, kRows, first, factored[0]),
            DynamicUpdate(state[1], 1, first, factored[1])};
  };
  // The zeros give reflectors that do nothing.
  const Expr padded = Pad(Pad(a, kRows, 0, blocks.padding, 0), kColumns, 0, blocks.padding, 0);
  const Expr taus = Full(*a.b, a.type(), {a.dim(kBatch), count + blocks.padding}, 0);
  const Exprs done = Loop(blocks.count, {padded, taus}, {}, step);
  return {Slice(Slice(done[0], kRows, 0, a.dim(kRows)), kColumns, 0, a.dim(kColumns)),
          Slice(done[1], 1, 0, count)};
}

// Applies the reflectors to the identity, last first.
Expr ReflectorsOfTransposes(Expr packed, Expr taus) {
  const Expr identity = Convert(OnDiagonal(packed), packed.type());
  const int64_t count = taus.dim(1);
  if (count == 0) return identity;
  const Blocking blocks(count, kMostReflectors);
  const auto step = [&](Expr trip, const Exprs& state, const Exprs& fixed) -> Exprs {
    const Expr first = (blocks.count - 1 - trip) * blocks.width;
    const Expr vectors = UnpackVectors(DynamicSlice(fixed[0], kRows, first, blocks.width), first);
    const Expr weights = BlockWeights(vectors, DynamicSlice(fixed[1], 1, first, blocks.width));
    return {Reflect(state[0], vectors, Adjoint(weights))};
  };
  const Exprs padded = {Pad(Slice(packed, kRows, 0, count), kRows, 0, blocks.padding, 0),
                        Pad(taus, 1, 0, blocks.padding, 0)};
  return Loop(blocks.count, {identity}, padded, step)[0];
}

Op ExpandQr(Builder& b, Op call, const Job& job) {
  if (!CheckTakesMatrices(b, call, 1)) return nullptr;
  const Expr a{&b, call->operand(0)};
  const Shape taus = VectorsShape(a, a.type(), std::min(a.dim(-2), a.dim(-1)));
  if (!CheckCallShape(b, call, "the result", Shape::Tuple({a.op->shape, taus}), call->shape)) {
    return nullptr;
  }
  if (a.count() == 0) return b.Tuple({a.op, b.Splat(a.type(), 0, taus.dims())});
  const Expr matrices = AsMatrices(a);
  const Routine routine = RoutineOn(Routine::Kind::kQr, matrices);
  if (!SuitsLibrary(routine, job)) {
    const Exprs factored = QrOfTransposes(Transposed(matrices));
    return ResultsOfCall(call, {Transposed(factored[0]), factored[1]});
  }
  const Exprs found = CallRoutine(routine, {Transposed(matrices)});
  const Expr first = Min(FirstNan(found[2]), FirstNanColumn(found[0]));
  const Expr place = IndexAlong(found[2], 1);  // At the last row, nothing is left to reflect.
  const Expr corner = Min(IndexAlong(matrices, kRows), IndexAlong(matrices, kColumns));
  return ResultsOfCall(
      call,
      {NanWhereNot(corner < PerMatrix(first, corner), Transposed(found[0])),
       NanWhereNot((place < PerMatrix(first, place)) | Equal(place, routine.rows - 1), found[2])});
}

Op ExpandReflectorProduct(Builder& b, Op call, const Job& job) {
  if (!CheckTakesMatrices(b, call, 2)) return nullptr;
  const Expr a{&b, call->operand(0)};
  const Expr taus{&b, call->operand(1)};
  const int64_t count = std::min({taus.dim(-1), a.dim(-2), a.dim(-1)});
  if (!CheckCallShape(b, call, "operand 1", VectorsShape(a, a.type(), count), taus.op->shape) ||
      !CheckCallShape(b, call, "the result", a.op->shape, call->shape)) {
    return nullptr;
  }
  if (a.count() == 0) return a.op;
  const Expr matrices = AsMatrices(a);
  Routine routine = RoutineOn(Routine::Kind::kReflectors, matrices);
  routine.count = count;
  const Exprs inputs = {Transposed(matrices), Reshape(Widen(taus), {routine.batch, count})};
  if (!SuitsLibrary(routine, job)) {
    return FromMatrices(Transposed(ReflectorsOfTransposes(inputs[0], inputs[1])), call->shape);
  }
  const Expr q = Transposed(CallRoutine(routine, inputs)[0]);
  return FromMatrices(NanWhereNot(IndexAlong(q, kColumns) < PerMatrix(FirstNan(inputs[1]), q), q),
                      call->shape);
}

}  // namespace tensord::compiler::expanders
