// A model of where in a kernel's loops each instruction would be evaluated, and at which index.
// As in the emitter, a value is computed in the outermost loop that fixes its index.
#pragma once

#include <absl/container/inlined_vector.h>
#include <absl/functional/function_ref.h>

#include <cstdint>
#include <vector>

#include "compiler/index/index_map.h"
#include "hlo/ir/module.h"

namespace tensord::compiler {

struct Site {
  int kernel = 0;
  Index index;
  // The sizes of the enclosing loops: the kernel's own, then those of reductions.
  absl::InlinedVector<int64_t, 4> loops;
  // How many pads and the like are around it, and the share of iterations that they let through.
  int guards = 0;
  double share = 1;
  // Some path to it passes a guard, so the emitter may come to it late or never.
  bool conditional = false;

  // The outermost reduction whose loop it is in, and the depth at which that loop starts.
  const hlo::Instruction* reduce = nullptr;
  int reduce_level = 0;
  // The position in that reduction's operand, if the kernel visits every position once.
  Expr reduce_position;
  // Reached from more than one loop over the same row.
  bool revisited = false;

  double Evaluations() const;
  // True if the loops visit each element of `op` once, in an order in which it can be stored.
  bool Covers(ExprPool& pool, const hlo::Instruction& op) const;
  // True if the loops visit the elements of a sweep in order, perhaps leaving out the last ones
  // along its length.
  bool Sweeps(ExprPool& pool, const hlo::Instruction& sweep) const;
};

// The axes that a kernel with this main result loops over.
const Dims& IterationDims(const hlo::Instruction& hero);

// The site of a result of these sizes that is computed in the loops of `iteration_dims`.
Site RootSite(ExprPool& pool, int kernel, const Dims& iteration_dims, const Dims& dims);

// Adds a site, unless an equal one is there. True if it was added.
bool AddSite(std::vector<Site>& sites, Site site);

// Calls `visit` for each operand element that `op` needs at `site`. For a hero that updates in
// place, the site is in its updates, and its destinations are left out.
void ForEachOperandSite(ExprPool& pool, const hlo::Instruction& op, const Site& site,
                        absl::FunctionRef<void(const hlo::Instruction&, Site)> visit);

}  // namespace tensord::compiler
