#include "hlo/ir/module.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <utility>

namespace tensord::hlo {

Computation* Module::AddComputation(std::string computation_name) {
  Computation* added = computations.emplace_back(std::make_unique<Computation>()).get();
  added->name = std::move(computation_name);
  return added;
}

Computation* Module::Clone(const Computation& computation) {
  Computation* clone = AddComputation(computation.name);
  absl::flat_hash_map<const Instruction*, Instruction*> copies;
  copies.reserve(computation.instructions.size());
  for (const auto& original : computation.instructions) {
    Instruction* copy =
        clone->instructions.emplace_back(std::make_unique<Instruction>(*original)).get();
    for (Instruction*& operand : copy->operands) operand = copies[operand];
    copies[original.get()] = copy;
  }
  for (const Instruction* parameter : computation.parameters) {
    clone->parameters.push_back(copies[parameter]);
  }
  clone->root = copies[computation.root];
  return clone;
}

std::vector<Computation*> Module::CalleesFirst() const {
  struct Visit {
    Computation* computation;
    bool callees_done;
  };
  std::vector<Computation*> order;
  absl::flat_hash_set<const Computation*> seen;
  std::vector<Visit> stack = {{entry, false}};
  while (!stack.empty()) {
    const auto [computation, callees_done] = stack.back();
    stack.pop_back();
    if (callees_done) order.push_back(computation);
    if (computation == nullptr || !seen.insert(computation).second) continue;
    stack.push_back({computation, true});
    // Backwards, so that the first callee is the first to be visited.
    for (auto i = computation->instructions.rbegin(); i != computation->instructions.rend(); ++i) {
      for (auto callee = (*i)->called.rbegin(); callee != (*i)->called.rend(); ++callee) {
        stack.push_back({*callee, false});
      }
    }
  }
  return order;
}

int64_t Module::InstructionCount() const {
  int64_t count = 0;
  for (const Computation* computation : CalleesFirst()) {
    count += std::ssize(computation->instructions);
  }
  return count;
}

}  // namespace tensord::hlo
