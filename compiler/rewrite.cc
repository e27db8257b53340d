#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <memory>
#include <ranges>
#include <utility>
#include <vector>

#include "compiler/pass.h"
#include "core/base/status_macros.h"

namespace tensord::compiler {
namespace {

absl::StatusOr<bool> RewriteEach(hlo::Module& module,
                                 const std::vector<hlo::Computation*>& computations,
                                 Rewriter rewriter) {
  bool changed = false;
  for (hlo::Computation* computation : computations) {
    TD_ASSIGN_OR_RETURN(const bool rewritten, Rewrite(module, *computation, rewriter));
    changed |= rewritten;
  }
  return changed;
}

}  // namespace

absl::StatusOr<bool> Rewrite(hlo::Module& module, hlo::Computation& computation,
                             Rewriter rewriter) {
  // Replaced instructions stay alive to the end, so that no address is used twice.
  std::vector<std::unique_ptr<hlo::Instruction>> old = std::exchange(computation.instructions, {});
  absl::flat_hash_map<hlo::Op, hlo::Op> replacements;
  const auto replace = [&](hlo::Op& op) {
    if (auto found = replacements.find(op); found != replacements.end()) op = found->second;
  };
  hlo::Builder b(module, computation);
  for (std::unique_ptr<hlo::Instruction>& instruction : old) {
    for (hlo::Op& operand : instruction->operands) replace(operand);
    b.set_origin(instruction->origin);
    hlo::Op replacement = rewriter(b, instruction.get());
    TD_RETURN_IF_ERROR(b.status());
    if (replacement == nullptr) {
      computation.instructions.push_back(std::move(instruction));
      continue;
    }
    if (replacement->name.empty()) replacement->name = instruction->name;
    replacements[instruction.get()] = replacement;
  }
  replace(computation.root);
  return !replacements.empty();
}

absl::StatusOr<bool> Rewrite(hlo::Module& module, Rewriter rewriter) {
  return RewriteEach(module, module.CalleesFirst(), rewriter);
}

std::vector<hlo::Computation*> StepComputations(const hlo::Module& module) {
  std::vector<hlo::Computation*> found = {module.entry};
  // Each has one caller once the module is flat.
  for (size_t i = 0; i < found.size(); ++i) {
    for (const auto& op : found[i]->instructions) {
      if (op->opcode == hlo::Opcode::kWhile || op->opcode == hlo::Opcode::kConditional) {
        found.insert(found.end(), op->called.begin(), op->called.end());
      }
    }
  }
  std::ranges::reverse(found);
  return found;
}

absl::StatusOr<bool> RewriteSteps(hlo::Module& module, Rewriter rewriter) {
  return RewriteEach(module, StepComputations(module), rewriter);
}

bool RemoveUnused(hlo::Computation& computation) {
  absl::flat_hash_set<hlo::Op> live(computation.parameters.begin(), computation.parameters.end());
  live.reserve(computation.instructions.size());
  live.insert(computation.root);
  for (const auto& op : computation.instructions | std::views::reverse) {
    if (live.contains(op.get())) live.insert(op->operands.begin(), op->operands.end());
  }
  return std::erase_if(computation.instructions,
                       [&](const auto& op) { return !live.contains(op.get()); }) > 0;
}

void RestoreOrder(hlo::Computation& computation) {
  std::vector<hlo::Op> old_order;
  absl::flat_hash_map<hlo::Op, std::unique_ptr<hlo::Instruction>> unplaced;
  for (auto& op : std::exchange(computation.instructions, {})) {
    old_order.push_back(op.get());
    unplaced[old_order.back()] = std::move(op);
  }
  const auto place = [&](auto& self, hlo::Op op) -> void {
    std::unique_ptr<hlo::Instruction> owned = std::move(unplaced.at(op));
    if (owned == nullptr) return;
    for (hlo::Op operand : op->operands) self(self, operand);
    computation.instructions.push_back(std::move(owned));
  };
  for (hlo::Op op : old_order) place(place, op);
}

Graph::Graph(const hlo::Computation& computation) {
  for (const auto& op : computation.instructions) {
    order.emplace(op.get(), order.size());
    users[op.get()];
    for (hlo::Op operand : op->operands) users[operand].push_back(op.get());
  }
}

absl::flat_hash_map<hlo::Op, int> CountUses(const hlo::Module& module) {
  absl::flat_hash_map<hlo::Op, int> uses;
  for (const hlo::Computation* computation : module.CalleesFirst()) {
    for (const auto& op : computation->instructions) {
      for (hlo::Op operand : op->operands) ++uses[operand];
    }
  }
  return uses;
}

}  // namespace tensord::compiler
