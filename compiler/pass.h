// What all passes share.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include <string>

#include "compiler/job.h"
#include "core/plan/plan.h"
#include "hlo/builder/builder.h"
#include "hlo/ir/module.h"

namespace tensord::compiler {

// True if it changed anything.
using PassFunction = absl::StatusOr<bool> (*)(hlo::Module& module, const Job& job);

// Gives the instruction's replacement, built with `b`, or null to keep it. The instruction's
// operands have been replaced already.
using Rewriter = absl::FunctionRef<hlo::Op(hlo::Builder& b, hlo::Op instruction)>;

// Offers each instruction to `rewriter`, operands first, in linear time. It does not visit what the
// rewriter builds, and leaves dead instructions behind. Parameters must be kept.
absl::StatusOr<bool> Rewrite(hlo::Module& module, hlo::Computation& computation, Rewriter rewriter);
// The same for every computation that the entry reaches, callees first.
absl::StatusOr<bool> Rewrite(hlo::Module& module, Rewriter rewriter);

// Of a flat module, the computations that run as steps: the entry and those of loops and branches,
// callees first. The others are combiners, or belong to a fusion or library call.
std::vector<hlo::Computation*> StepComputations(const hlo::Module& module);
absl::StatusOr<bool> RewriteSteps(hlo::Module& module, Rewriter rewriter);

// Drops the instructions that the root does not need, but for parameters. True if there were any.
bool RemoveUnused(hlo::Computation& computation);

// A builder adds to the end of a computation. If earlier instructions have come to use those, this
// puts operands first again.
void RestoreOrder(hlo::Computation& computation);

// Who uses each instruction of a computation, and where each stands in it.
struct Graph {
  explicit Graph(const hlo::Computation& computation);

  absl::flat_hash_map<hlo::Op, std::vector<hlo::Op>> users;
  absl::flat_hash_map<hlo::Op, int64_t> order;
};

// Tells the user that `op` is nearly `what`, and why it gets no fast kernel. Of the layers of a
// model, only the first is named.
void NoteNearMiss(hlo::Module& module, const hlo::Instruction& op, const std::string& what,
                  const std::string& reason);

// How often each instruction is an operand.
absl::flat_hash_map<hlo::Op, int> CountUses(const hlo::Module& module);

}  // namespace tensord::compiler
