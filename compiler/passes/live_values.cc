#include "compiler/passes/live_values.h"

#include <absl/container/flat_hash_map.h>

#include <vector>

#include "compiler/pass.h"

namespace tensord::compiler {
namespace {

using hlo::Op;
using hlo::Opcode;

// For each tuple that passes the edge of a body or a branch, the tuples that its elements come
// from. Those that a `tuple` instruction builds have none.
using TupleSources = absl::flat_hash_map<Op, std::vector<Op>>;

TupleSources SourcesOfTuples(const hlo::Module& module) {
  TupleSources sources;
  for (const hlo::Computation* computation : StepComputations(module)) {
    for (const auto& op : computation->instructions) {
      if (op->opcode == Opcode::kWhile) {
        // All tuples of a loop have one shape, so an element lives in all of them or in none.
        Op condition = op->called[0]->parameters[0];
        Op body = op->called[1]->parameters[0];
        sources[op.get()] = {op->operand(0), op->called[1]->root, condition, body};
        sources[condition] = {op.get()};
        sources[body] = {op.get()};
        sources[op->operand(0)];
        sources[op->called[1]->root];
      }
      for (size_t i = 0; op->opcode == Opcode::kConditional && i < op->called.size(); ++i) {
        sources[op.get()].push_back(op->called[i]->root);
        sources[op->called[i]->parameters[0]] = {op->operands[i + 1]};
        sources[op->operands[i + 1]];
        sources[op->called[i]->root];
      }
    }
  }
  return sources;
}

}  // namespace

LiveValues::LiveValues(const hlo::Module& module, const absl::flat_hash_set<Op>& ends) {
  const TupleSources sources = SourcesOfTuples(module);
  std::vector<Op> pending = {module.entry->root};
  const auto need_element = [&](auto& self, Op tuple, int64_t element) -> void {
    if (!elements_.emplace(tuple, element).second) return;
    if (tuple->opcode == Opcode::kTuple) pending.push_back(tuple->operand(element));
    for (Op source : sources.at(tuple)) self(self, source, element);
  };
  while (!pending.empty()) {
    Op op = pending.back();
    pending.pop_back();
    if (!ops_.insert(op).second || ends.contains(op)) continue;
    if (op->opcode == Opcode::kTuple && sources.contains(op)) continue;
    pending.insert(pending.end(), op->operands.begin(), op->operands.end());
    if (op->opcode == Opcode::kWhile) pending.push_back(op->called[0]->root);
    if (op->opcode == Opcode::kGetTupleElement && sources.contains(op->operand(0))) {
      need_element(need_element, op->operand(0), op->number());
    }
  }
}

void DropDeadElements(hlo::Module& module) {
  const LiveValues live(module);
  absl::flat_hash_map<Op, Dims> new_numbers;
  for (const auto& [tuple, sources] : SourcesOfTuples(module)) {
    std::vector<Shape> shapes;
    std::vector<Op> operands;
    for (int64_t i = 0; i < std::ssize(tuple->shape.elements()); ++i) {
      new_numbers[tuple].push_back(std::ssize(shapes));
      if (!live.HasElement(tuple, i)) continue;
      shapes.push_back(tuple->shape.elements()[i]);
      if (tuple->opcode == Opcode::kTuple) operands.push_back(tuple->operand(i));
    }
    tuple->shape = Shape::Tuple(std::move(shapes));
    if (tuple->opcode == Opcode::kTuple) tuple->operands = std::move(operands);
  }
  for (hlo::Computation* computation : StepComputations(module)) {
    RemoveUnused(*computation);
    for (const auto& op : computation->instructions) {
      if (op->opcode != Opcode::kGetTupleElement) continue;
      const auto numbers = new_numbers.find(op->operand(0));
      if (numbers != new_numbers.end()) op->attributes = hlo::Number{numbers->second[op->number()]};
    }
  }
  // Those of dead loops and branches no longer fit their callers.
  const std::vector<hlo::Computation*> called = module.CalleesFirst();
  const absl::flat_hash_set<hlo::Computation*> kept(called.begin(), called.end());
  std::erase_if(module.computations, [&](const auto& each) { return !kept.contains(each.get()); });
}

}  // namespace tensord::compiler
