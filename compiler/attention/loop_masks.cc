// JAX computes what does not change in a scan ahead of it, masks and fills of the scores' size too.
// Here they move back into the loop, where a kernel can compute each element as it needs it.
#include <absl/container/flat_hash_set.h>

#include <ranges>

#include "compiler/attention/fuse_attention.h"
#include "compiler/attention/loop_editor.h"
#include "compiler/attention/spread_arrays.h"
#include "compiler/index/op_facts.h"
#include "core/status_macros.h"

namespace tensord::compiler {
namespace attention {
namespace {

using hlo::Op;

// True if any unchanging element of the state was much larger than what it is made of.
absl::StatusOr<bool> MoveMasksInto(LoopEditor& loop) {
  bool changed = false;
  const int64_t count = std::ssize(loop.body().root->operands);
  for (int64_t i = 0; i < count; ++i) {
    Op outer = loop.Initial(i);
    if (StateElement(loop.Next(i)) != i) continue;
    const absl::flat_hash_set<Op> parts = SpreadingOps(outer, Rounding::kSame);
    if (parts.empty()) continue;
    absl::flat_hash_map<Op, Op> copies;
    const auto copy = [&](auto& self, Op op) -> Op {
      if (copies.contains(op)) return copies[op];
      if (!parts.contains(op)) return loop.Import(op);
      std::vector<Op> operands;
      for (Op operand : op->operands) operands.push_back(self(self, operand));
      return copies[op] = loop.Copy(op, operands);
    };
    Op inner = copy(copy, outer);
    loop.Replace(loop.Next(i), inner);
    changed = true;
  }
  if (changed) TD_RETURN_IF_ERROR(loop.Finish());
  return changed;
}

}  // namespace
}  // namespace attention

absl::StatusOr<bool> MoveMasksIntoLoops(hlo::Module& module, const Job& job) {
  bool changed = false;
  if (!job.options.fusion) return changed;
  const std::vector<hlo::Computation*> computations = StepComputations(module);
  for (const hlo::Computation* computation : computations | std::views::reverse) {
    for (hlo::Op loop : attention::LoopsWithProducts(*computation)) {
      attention::LoopEditor editor(module, loop);
      TD_ASSIGN_OR_RETURN(const bool moved, attention::MoveMasksInto(editor));
      changed |= moved;
    }
  }
  return changed;
}

}  // namespace tensord::compiler
