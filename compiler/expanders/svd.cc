// The singular value decomposition. Without a library, QR makes the matrix square, and Jacobi
// rotations make that one's columns orthogonal.
#include <algorithm>

#include "compiler/expanders/jacobi.h"
#include "compiler/expanders/ordering.h"
#include "compiler/expanders/rare_ops.h"
#include "compiler/expanders/routines.h"
#include "core/array/float_format.h"

namespace tensord::compiler::expanders {
namespace {

constexpr int64_t kMostSvdSweeps = 40;

// a = left diag(values) right. Without vectors, those two are null.
struct Svd {
  Expr values;
  Expr left;
  Expr right;
};

// The state is the rows, the product of the rotations so far, and whether any was needed.
Exprs OrthogonalizePairs(Expr step, const Exprs& state, const Exprs& /*fixed*/) {
  const Expr x = state[0];
  const RowPairs pairs(x, step);
  const Expr squares = Reduce(SquaredMagnitude(x), {kColumns}, Opcode::kAdd, 0);
  const Expr products =
      Reduce(x * Conjugate(TakeAlong(x, pairs.partner, kRows)), {kColumns}, Opcode::kAdd, 0);
  const Expr low = TakeAlong(squares, pairs.low, 1);
  const Expr high = TakeAlong(squares, pairs.high, 1);
  const Expr coupling = TakeAlong(products, pairs.low, 1);
  // A row that is only rounding noise has no direction to keep.
  const double noise = EpsilonOf(low) * EpsilonOf(low);
  const Expr matters = (pairs.low < pairs.high) & (Min(low, high) > noise / 16) &
                       (SquaredMagnitude(coupling) > low * high * (4 * noise));
  const Rotations rotations(pairs, low, high, coupling, matters);
  return {rotations.Apply(x), rotations.Apply(state[1]), state[2] | matters};
}

Exprs SweepPairs(Expr /*sweep*/, const Exprs& state, const Exprs& /*fixed*/) {
  return Loop(state[0].dim(kRows), {state[0], state[1], FullLike(state[2], 0)}, {},
              OrthogonalizePairs);
}

Expr HasRotated(const Exprs& state) { return Reduce(state[2], {kBatch, kRows}, Opcode::kOr, 0); }

// The unitary matrix that makes the columns of a square one orthogonal, the longest first. Gives
// its adjoint.
Expr RightVectors(Expr a) {
  const Exprs start = {Adjoint(a), Convert(OnDiagonal(a), a.type()),
                       Full(*a.b, ElementType::kPred, {a.dim(kBatch), a.dim(kRows)}, 1)};
  const Exprs done = Loop(kMostSvdSweeps, start, {}, SweepPairs, HasRotated);
  const Expr squares = Reduce(SquaredMagnitude(done[0]), {kColumns}, Opcode::kAdd, 0);
  const Expr order = StableOrder({~OrderedBits(squares, /*total_order=*/true)});
  return Reorthonormalized(TakeAlong(done[1], order, kRows));
}

// `count` is as in Routine.
Svd SvdByRotations(Expr a, int64_t count) {
  const int64_t n = a.dim(kColumns);
  if (a.dim(kRows) < n) {
    const Svd turned = SvdByRotations(Adjoint(a), count);
    return count == 0 ? turned : Svd{turned.values, Adjoint(turned.right), Adjoint(turned.left)};
  }
  Expr square = a;
  if (a.dim(kRows) > n) {
    square = Transposed(Slice(QrOfTransposes(Transposed(a))[0], kColumns, 0, n));
    square = Select(IndexAlong(square, kRows) <= IndexAlong(square, kColumns), square, 0);
  }
  const Expr right = RightVectors(square);
  // The columns are orthogonal now. QR finds their lengths, and directions for those that have
  // none.
  const Exprs qr = QrOfTransposes(Transposed(MatMul(a, Adjoint(right))));
  const Expr signed_values = RealPart(DiagonalOf(qr[0]));
  // Rounding may have changed the order of values that are nearly equal.
  const Expr order = StableOrder({~OrderedBits(Abs(signed_values), /*total_order=*/true)});
  const Expr values = TakeAlong(Abs(signed_values), order, 1);
  if (count == 0) return {values};
  const Expr q = ReflectorsOfTransposes(Pad(qr[0], kRows, 0, count - n, 0), qr[1]);
  Expr left = TakeAlong(q, order, kRows);
  if (count > n) left = Concatenate({left, Slice(q, kRows, n, count)}, kRows);
  const Expr signed_right = Select(PerRow(signed_values < 0, right), -right, right);
  return {values, Transposed(left), TakeAlong(signed_right, order, kRows)};
}

// Also narrows `succeeded`.
Svd SvdByLibrary(Expr a, Routine routine, const Target& target, Expr& succeeded) {
  const int64_t count = routine.count;
  const auto [smaller, larger] = std::minmax(routine.rows, routine.columns);
  // cuSOLVER's fast methods always give vectors, and that for small matrices gives all.
  if (target.is_gpu())
    routine.count = larger <= kMostBatchedSvdSize ? larger : std::max(count, smaller);
  const Exprs found = CallRoutine(routine, {Transposed(a)});
  succeeded = succeeded & Equal(found[1], 0);
  if (count == 0) return {found[2]};
  const Expr right = target.is_gpu()
                         ? Conjugate(found[4])
                         : Transposed(Reshape(found[4], {routine.batch, routine.columns, -1}));
  return {found[2], Transposed(Slice(found[3], kRows, 0, std::min(count, routine.rows))),
          Slice(right, kRows, 0, std::min(count, routine.columns))};
}

}  // namespace

Op ExpandSvd(Builder& b, Op call, const Job& job) {
  if (!CheckTakesMatrices(b, call, 1)) return nullptr;
  const Expr x{&b, call->operand(0)};
  const std::optional<size_t> choice =
      CheckConfig(b, call, {"no_vectors", "thin_vectors", "all_vectors"});
  if (!choice) return nullptr;
  const Dims counts = {0, std::min(x.dim(-2), x.dim(-1)), std::max(x.dim(-2), x.dim(-1))};
  const int64_t count = counts[*choice];
  std::vector<Shape> shapes = {VectorsShape(x, RealPartType(x.type()), counts[1])};
  if (*choice > 0) {
    shapes.emplace_back(x.type(), WithDim(x.dims(), -1, std::min(count, x.dim(-2))));
    shapes.emplace_back(x.type(), WithDim(x.dims(), -2, std::min(count, x.dim(-1))));
  }
  if (!CheckCallResults(b, call, shapes)) return nullptr;
  if (x.count() == 0) return IdentitiesFor(b, call);

  Routine routine = RoutineOn(Routine::Kind::kSvd, AsMatrices(x));
  routine.count = count;
  const Normalized a(AsMatrices(x), SuitsLibrary(routine, job) && !job.target.is_gpu());
  Expr succeeded = a.is_finite;
  const Svd svd = SuitsLibrary(routine, job)
                      ? SvdByLibrary(a.matrices, routine, job.target, succeeded)
                      : SvdByRotations(a.matrices, count);
  Exprs results = {a.Rescaled(svd.values)};
  if (count > 0) results.insert(results.end(), {svd.left, svd.right});
  for (Expr& result : results) result = NanUnless(succeeded, result);
  return ResultsOfCall(call, results);
}

}  // namespace tensord::compiler::expanders
