// The eigenvalues and vectors of Hermitian matrices, by a library or by Jacobi rotations. Only rows
// are ever rotated, as they are contiguous: J* A J is J* applied to the adjoint of J* A.
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <limits>
#include <optional>

#include "compiler/expanders/jacobi.h"
#include "compiler/expanders/ordering.h"
#include "compiler/expanders/rare_ops.h"
#include "compiler/expanders/routines.h"
#include "core/array/float_format.h"
#include "hlo/ir/errors.h"

namespace tensord::compiler::expanders {
namespace {

struct EighConfig {
  bool lower = true;
  bool sorted = true;
  int32_t most_sweeps = 0;
};

// "lower,sorted,sweeps,tolerance". The tolerance is not used: the type's own precision is reached.
std::optional<EighConfig> ParseEighConfig(const std::string& text) {
  const std::vector<std::string> fields = absl::StrSplit(text, ',');
  EighConfig config;
  double tolerance = 0;
  const bool valid = fields.size() == 4 && absl::SimpleAtob(fields[0], &config.lower) &&
                     absl::SimpleAtob(fields[1], &config.sorted) &&
                     absl::SimpleAtoi(fields[2], &config.most_sweeps) && config.most_sweeps >= 0 &&
                     absl::SimpleAtod(fields[3], &tolerance);
  return valid ? std::optional(config) : std::nullopt;
}

// Whether an element of a matrix that is scaled to about 1 is more than rounding noise.
Expr Matters(Expr element) {
  const Expr square = SquaredMagnitude(element);
  return square > EpsilonOf(square) * EpsilonOf(square) / 16;
}

Expr FromLowerTriangle(Expr a) {
  const Expr mirrored = Select(IndexAlong(a, kRows) > IndexAlong(a, kColumns), a, Adjoint(a));
  return Select(OnDiagonal(a), Convert(RealPart(a), a.type()), mirrored);
}

Rotations RotationsOfStep(Expr a, Expr step) {
  const int64_t size = a.dim(kRows);
  const auto element = [&](Expr row, Expr column) {
    const Expr position =
        Convert(row, ElementType::kS64) * size + Convert(column, ElementType::kS64);
    return TakeAlong(Reshape(a, {a.dim(kBatch), -1}), position, 1);
  };
  const RowPairs pairs(a, step);
  const Expr coupling = element(pairs.low, pairs.high);
  return {pairs, RealPart(element(pairs.low, pairs.low)), RealPart(element(pairs.high, pairs.high)),
          coupling, Matters(coupling)};
}

// The state is the matrix, and the conjugated eigenvectors as rows.
Exprs RotateOnce(Expr step, const Exprs& state, const Exprs& /*fixed*/) {
  const Rotations rotations = RotationsOfStep(state[0], step);
  const Expr a = rotations.Apply(Adjoint(rotations.Apply(state[0])));
  // Rounding would leave noise there that is as large as the diagonal's.
  const Expr cleared =
      Equal(IndexAlong(a, kColumns), PerRow(rotations.partner, a)) & ~OnDiagonal(a);
  return {Select(cleared, 0, a), rotations.Apply(state[1])};
}

Exprs Sweep(Expr /*sweep*/, const Exprs& state, const Exprs& /*fixed*/) {
  const Exprs swept = Loop(state[0].dim(kRows), state, {}, RotateOnce);
  // No rotation removes the part of the rounding errors that is not Hermitian.
  return {FromLowerTriangle(swept[0]), swept[1]};
}

Expr IsUnfinished(const Exprs& state) {
  const Expr a = state[0];
  return Reduce(Matters(a) & ~OnDiagonal(a), {kBatch, kRows, kColumns}, Opcode::kOr, 0);
}

// Gives the conjugated eigenvectors as rows, and the eigenvalues.
Exprs Diagonalize(Expr hermitian, int64_t most_sweeps) {
  const Expr scale = ScaleOf(hermitian);
  const Expr a = Over(hermitian, PerMatrix(scale, hermitian));
  const Expr identity = Convert(OnDiagonal(a), a.type());
  const Expr rows = Reorthonormalized(Loop(most_sweeps, {a, identity}, {}, Sweep, IsUnfinished)[1]);
  // Rayleigh quotients are closer than the diagonal, on which errors have piled up.
  const Expr values =
      Reduce(RealPart(MatMul(rows, a) * Conjugate(rows)), {kColumns}, Opcode::kAdd, 0) *
      Broadcast(scale, {a.dim(kBatch), a.dim(kRows)}, {kBatch});
  // A matrix that is not finite has no rotations, but its values are NaN.
  const Expr valid = PerRow(Equal(values, values), rows);
  return {Select(valid, rows, std::numeric_limits<double>::quiet_NaN()), values};
}

}  // namespace

Op ExpandEigh(Builder& b, Op call, const Job& job) {
  if (!CheckTakesMatrices(b, call, 1)) return nullptr;
  const Expr x{&b, call->operand(0)};
  const Shape square(x.type(), WithDim(x.dims(), -2, x.dim(-1)));
  const Shape values(RealPartType(x.type()), {x.dims().begin(), x.dims().end() - 1});
  if (!CheckCallShape(b, call, "operand 0", square, x.op->shape) ||
      !CheckCallShape(b, call, "the result", Shape::Tuple({square, values}), call->shape)) {
    return nullptr;
  }
  const std::string& text = call->get<hlo::CustomCallSpec>().backend_config;
  const std::optional<EighConfig> config = ParseEighConfig(text);
  if (!config) {
    RefuseCall(b, call,
               absl::StrCat("expected a backend_config such as '1,1,100,1e-6', got '",
                            hlo::Excerpt(text), "'"));
    return nullptr;
  }
  if (x.count() == 0) return b.Tuple({x.op, b.Splat(values.element_type(), 0, values.dims())});

  const Expr a = AsMatrices(x);
  const Expr hermitian = FromLowerTriangle(config->lower ? a : Adjoint(a));
  // A library sorts, and runs until it is done.
  const Routine routine = RoutineOn(Routine::Kind::kEigh, a);
  if (config->sorted && SuitsLibrary(routine, job)) {
    const Normalized normalized(hermitian, !job.target.is_gpu());
    const Exprs found = CallRoutine(routine, {Conjugate(normalized.matrices)});
    const Expr succeeded = normalized.is_finite & Equal(found[1], 0);
    return ResultsOfCall(call, {NanUnless(succeeded, Transposed(found[0])),
                                NanUnless(succeeded, normalized.Rescaled(found[2]))});
  }
  Exprs found = Diagonalize(hermitian, config->most_sweeps);
  if (config->sorted) {
    const Expr order = StableOrder({OrderedBits(found[1], /*total_order=*/true)});
    for (Expr& each : found) each = TakeAlong(each, order, 1);
  }
  return b.Tuple({FromMatrices(Adjoint(found[0]), square), FromMatrices(found[1], values)});
}

}  // namespace tensord::compiler::expanders
