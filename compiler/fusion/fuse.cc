#include "compiler/fusion/fuse.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <ranges>

#include "compiler/fusion/grouping.h"
#include "compiler/index/op_facts.h"
#include "core/base/status_macros.h"

namespace tensord::compiler {
namespace {

using hlo::Op;
using hlo::Opcode;
using Replacements = absl::flat_hash_map<Op, Op>;

// Copies the group into a computation of its own, and calls that from `outer`.
void Outline(hlo::Builder& outer, const Group& group, Replacements& replacements) {
  hlo::Builder inner(outer.module(), "fused");
  Replacements copies;
  std::vector<Op> arguments;
  for (Op member : group.members | std::views::reverse) {
    // An element of a tuple that another kernel stores is read like any other array.
    if (member->opcode == Opcode::kGetTupleElement && !copies.contains(member->operand(0)))
      continue;
    auto copy = std::make_unique<hlo::Instruction>(*member);
    for (int64_t i = 0; i < std::ssize(copy->operands); ++i) {
      Op& operand = copy->operands[i];
      Op destination = nullptr;  // Each is a parameter of its own, whatever else reads it.
      Op& inside = i < DestinationCount(*member) ? destination : copies[operand];
      if (inside == nullptr) {
        inside = inner.Parameter(operand->shape);
        arguments.push_back(operand);
      }
      operand = inside;
    }
    copies[member] = inner.computation().instructions.emplace_back(std::move(copy)).get();
  }

  Op hero = group.outputs[0];
  std::vector<Op> results;
  for (int64_t i = 0; i < std::ssize(hero->shape.elements()); ++i) {
    results.push_back(inner.Element(copies[hero], i));
  }
  for (Op output : group.outputs) {
    if (output->shape.is_array()) results.push_back(copies[output]);
  }
  const bool single = results.size() == 1 && hero->shape.is_array();
  hlo::Computation* fused = inner.Finish(single ? results[0] : inner.Tuple(results));
  outer.Update(inner.status());

  outer.set_origin(hero->origin);
  Op fusion = outer.Make(Opcode::kFusion, arguments, {}, {fused});
  fusion->name = hero->name;
  int64_t position = std::ssize(hero->shape.elements());
  for (Op output : group.outputs) {
    const bool whole = single || output->shape.is_tuple();
    replacements[output] = whole ? fusion : outer.Element(fusion, position++);
  }
}

bool IsScalar(Op op) { return op->shape.is_array() && op->rank() == 0; }

bool IsStep(const hlo::Instruction& op) {
  return !IsAlias(op) && op.opcode != Opcode::kGetTupleElement && op.opcode != Opcode::kConstant;
}

// Keeps what `first` and the root need, in that order, each after its operands.
void Reorder(hlo::Computation& computation, std::vector<Op> first) {
  absl::flat_hash_map<Op, std::unique_ptr<hlo::Instruction>> unplaced;
  for (auto& op : computation.instructions) {
    Op key = op.get();
    unplaced[key] = std::move(op);
  }
  computation.instructions.clear();
  first.push_back(computation.root);
  std::vector<std::pair<Op, size_t>> stack;
  for (Op start : first) {
    stack.emplace_back(start, 0);
    while (!stack.empty()) {
      auto& [op, next] = stack.back();
      auto& owner = unplaced[op];
      if (owner != nullptr && next < op->operands.size()) {
        stack.emplace_back(op->operands[next++], 0);
        continue;
      }
      if (owner != nullptr) computation.instructions.push_back(std::move(owner));
      stack.pop_back();
    }
  }
}

absl::Status FuseComputation(hlo::Module& module, hlo::Computation& computation, const Job& job) {
  const OldValueReads old_reads = ReadOldValuesFirst(module, computation);
  const std::vector<Group> groups =
      GroupIntoKernels(module, computation, old_reads, job.target, job.options.fusion);
  std::vector<Op> original;
  for (const auto& op : computation.instructions) original.push_back(op.get());

  hlo::Builder b(module, computation);
  Replacements replacements;
  absl::flat_hash_set<Op> fused;
  for (const Group& group : groups) {
    Outline(b, group, replacements);
    fused.insert(group.members.begin(), group.members.end());
  }
  TD_RETURN_IF_ERROR(b.status());

  absl::flat_hash_set<Op> used_by_steps;
  const auto replace = [&](Op& op) {
    if (auto found = replacements.find(op); found != replacements.end()) op = found->second;
  };
  replace(computation.root);
  for (const auto& op : computation.instructions) {
    if (replacements.contains(op.get())) continue;
    std::ranges::for_each(op->operands, replace);
    if (op.get() != computation.root)
      used_by_steps.insert(op->operands.begin(), op->operands.end());
  }

  for (const Group& group : groups) {
    for (Op output : group.outputs | std::views::drop(1)) replacements.erase(output);
    // A kernel with several outputs runs when one is first needed, unless an update would come
    // first.
    Op& kernel = replacements[group.outputs[0]];
    if (kernel->opcode == Opcode::kGetTupleElement &&
        std::ranges::any_of(group.members, [&](Op op) { return old_reads.contains(op); })) {
      kernel = kernel->operand(0);
    }
  }
  std::vector<Op> order = computation.parameters;
  for (Op op : original) {
    if (fused.contains(op) && !replacements.contains(op)) continue;
    replace(op);
    // A loop's counter is advanced last, so that it can be advanced in place.
    const bool last =
        IsScalar(op) && std::ranges::all_of(op->operands, IsScalar) && !used_by_steps.contains(op);
    if (IsStep(*op) && !last) order.push_back(op);
  }
  Reorder(computation, std::move(order));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<bool> Fuse(hlo::Module& module, const Job& job) {
  for (hlo::Computation* computation : StepComputations(module)) {
    TD_RETURN_IF_ERROR(FuseComputation(module, *computation, job));
  }
  return true;
}

}  // namespace tensord::compiler
