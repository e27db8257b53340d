#include "compiler/expanders/routines.h"

#include <algorithm>
#include <limits>

#include "compiler/options.h"
#include "core/array/float_format.h"

namespace tensord::compiler::expanders {
namespace {

// Generated code takes a step for each column, and does each step for the whole batch at once.
bool IsFasterExpanded(const Routine& r, const Target& target) {
  using enum Routine::Kind;
  if (r.is_fourier() || r.needs_host()) return false;
  const int64_t larger = std::max(r.rows, r.columns);
  int64_t steps = std::min(r.rows, r.columns);
  if (r.kind == kTriangularSolve) steps = r.left ? r.rows : r.columns;
  if (r.kind == kEigh || r.kind == kSvd) return false;
  if (!target.is_gpu()) return steps <= 8 && (r.batch >= 16 ? larger <= 16 : steps <= 2);
  // A GPU's libraries take these one at a time.
  const bool is_looped =
      r.kind == kQr || r.kind == kReflectors || (r.kind == kLu && steps < larger);
  return steps <= 4 || (is_looped && r.batch >= 4 && r.batch * 32 >= steps);
}

}  // namespace

Routine RoutineOn(Routine::Kind kind, Expr a) {
  return {.kind = kind,
          .type = a.type(),
          .batch = a.dim(kBatch),
          .rows = a.dim(kRows),
          .columns = a.dim(kColumns)};
}

bool SuitsLibrary(const Routine& routine, const Job& job) {
  return IsEnabled(job.options, kVendorLibraries) && Validate(routine).ok() &&
         std::ranges::count(job.target.routines, routine.kind) > 0 &&
         !IsFasterExpanded(routine, job.target);
}

Exprs CallRoutine(const Routine& routine, const Exprs& inputs) {
  Builder& b = *inputs[0].b;
  std::vector<RoutineArray> arrays = ArraysOf(routine);
  std::vector<Op> operands;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Shape reals = arrays[i].AsReals();
    operands.push_back(Reshape(BitcastConvert(inputs[i], reals.element_type()), reals.dims()).op);
  }
  std::erase_if(arrays, [](const RoutineArray& array) {
    return array.access == RoutineArray::Access::kRead;
  });
  const Op call = b.Make(Opcode::kRoutine, operands, routine);
  Exprs results;
  for (const RoutineArray& array : arrays) {
    results.push_back(BitcastConvert({&b, b.Element(call, std::ssize(results))}, array.type));
  }
  return results;
}

Expr NanUnless(Expr succeeded, Expr x) { return NanWhereNot(PerMatrix(succeeded, x), x); }

Expr FirstNan(Expr values) {
  return Reduce(Select(Equal(values, values), kMaxIndex, IndexAlong(values, 1)), {1},
                Opcode::kMinimum, kMaxIndex);
}

Expr FirstNanColumn(Expr transposed) {
  const Expr column = IndexAlong(transposed, kRows);
  const Expr is_fine = Equal(transposed, transposed) | (IndexAlong(transposed, kColumns) > column);
  return Reduce(Select(is_fine, kMaxIndex, column), {kRows, kColumns}, Opcode::kMinimum, kMaxIndex);
}

Expr NanWhereNot(Expr is_valid, Expr x) {
  Expr nan = Full(*x.b, RealPartType(x.type()), x.dims(), std::numeric_limits<double>::quiet_NaN());
  if (IsComplex(x.type())) nan = Binary(Opcode::kComplex, nan, nan);
  return Select(is_valid, x, nan);
}

Normalized::Normalized(Expr a, bool scales_by_itself) {
  const Expr largest = LargestOf(a);
  is_finite = Unary(Opcode::kIsFinite, largest);
  const Expr is_usable = is_finite & (largest > 0);
  const Expr divisor = scales_by_itself ? FullLike(largest, 1) : PowerOfTwoNear(largest);
  scale = Select(is_usable, divisor, 0);
  matrices = Select(PerMatrix(is_usable, a), Over(a, PerMatrix(divisor, a)),
                    Convert(OnDiagonal(a), a.type()));
}

Expr Normalized::Rescaled(Expr values) const { return values * PerMatrix(scale, values); }

}  // namespace tensord::compiler::expanders
