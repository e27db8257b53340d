#include "compiler/lowering/kernel_inputs.h"

#include <algorithm>

#include "compiler/index/index_map.h"
#include "compiler/index/op_facts.h"

namespace tensord::compiler {
namespace {

using hlo::Op;
using hlo::Opcode;

constexpr int kMaxViews = 24;

// The farthest array behind `op` in which its runs are whole and aligned.
Op FarthestArray(Op op, int64_t run) {
  ExprPool pool;
  Index index;
  for (const int64_t size : op->dims()) index.push_back(pool.Variable({.max = size - 1}));
  // Only what depends on the place within a run has a level.
  const Expr within = pool.Variable({.max = std::max<int64_t>(run, 1) - 1, .levels = 1});
  if (run > 0) index.back() = pool.Variable({.max = op->dims().back() / run - 1}) * run + within;
  const auto is_whole = [&](Expr position) {
    const Expr start = position - within;
    return run == 0 || (start.facts().levels == 0 && (start % run) == pool.Constant(0));
  };
  const auto read = [&](const hlo::Instruction& /*array*/, const Index& at, int64_t max) {
    return pool.Variable({.max = max, .levels = CombinedFacts(at).levels});
  };
  Op farthest = op;
  for (int depth = 0; depth < kMaxViews && IsView(*op); ++depth) {
    index = ViewedIndex(pool, *op, index, read);
    op = op->operand(0);
    if (is_whole(Linearize(pool, index, op->dims()))) farthest = op;
  }
  return farthest;
}

}  // namespace

void KernelInputs::Add(Op value, int64_t run) {
  views_.push_back(Copy(value, FarthestArray(value, run)));
}

hlo::Computation* KernelInputs::Finish(hlo::Builder& outer) {
  hlo::Computation* computation = inner_.Finish(inner_.Tuple(views_));
  outer.Update(inner_.status());
  return computation;
}

Op KernelInputs::Parameter(Op array) {
  Op& parameter = parameters_[array];
  if (parameter == nullptr) parameter = inner_.Parameter(operands_.emplace_back(array)->shape);
  return parameter;
}

Op KernelInputs::Copy(Op op, Op base) {
  if (op == base) return Parameter(op);
  std::vector<Op> operands = {Copy(op->operand(0), base)};
  for (size_t i = 1; i < op->operands.size(); ++i) operands.push_back(Parameter(op->operands[i]));
  return inner_.MakeWithShape(op->opcode, op->shape, operands, op->attributes);
}

}  // namespace tensord::compiler
