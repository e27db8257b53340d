#include "compiler/plan/liveness.h"

#include "compiler/index/op_facts.h"

namespace tensord::compiler {

using hlo::Instruction;
using hlo::Opcode;

bool IsLoopInvariant(const Instruction& loop, int64_t element) {
  const hlo::Computation& body = *loop.called[1];
  return StoredAs(body.root->operand(element)) == Stored(body.parameters[0], element);
}

Stored StoredAs(const Instruction* op) {
  while (IsAlias(*op)) op = op->operand(0);
  if (op->opcode != Opcode::kGetTupleElement) return {op, 0};
  const Instruction* tuple = op->operand(0);
  if (tuple->opcode == Opcode::kWhile && IsLoopInvariant(*tuple, op->number())) {
    return StoredAs(tuple->operand(0)->operand(op->number()));
  }
  return {tuple, op->number()};
}

std::vector<Stored> InputsOf(const Instruction& step) {
  std::vector<Stored> inputs;
  if (IsAlias(step) || step.opcode == Opcode::kGetTupleElement || step.opcode == Opcode::kTuple) {
    return inputs;
  }
  for (const Instruction* operand : step.operands) {
    if (operand->shape.is_array()) {
      inputs.push_back(StoredAs(operand));
    } else {
      for (const Instruction* element : operand->operands) inputs.push_back(StoredAs(element));
    }
  }
  return inputs;
}

int64_t UpdatedInput(const Instruction& step, int64_t result) {
  if (step.opcode == Opcode::kSortKeys) return 0;
  if (step.opcode == Opcode::kWhile) return IsLoopInvariant(step, result) ? -1 : result;
  if (step.opcode != Opcode::kFusion) return -1;
  const Instruction* root = step.called[0]->root;
  const Instruction* hero = root->opcode == Opcode::kTuple ? root->operand(0) : root;
  if (hero->opcode == Opcode::kGetTupleElement) hero = hero->operand(0);
  return result < DestinationCount(*hero) ? hero->operand(result)->number() : -1;
}

Liveness::Liveness(const hlo::Computation& computation) {
  const int64_t count = std::ssize(computation.instructions);
  const std::vector<Instruction*> results = ResultsOf(computation);
  for (int64_t i = 0; i < std::ssize(results); ++i) {
    last_use_[StoredAs(results[i])] = count;
    destiny_.try_emplace(StoredAs(results[i]), i);
  }
  for (int64_t position = count - 1; position >= 0; --position) {
    const Instruction& step = *computation.instructions[position];
    const std::vector<Stored> inputs = InputsOf(step);
    if (inputs.empty()) continue;
    for (const Stored& input : inputs) last_use_.try_emplace(input, position);
    const int64_t outputs = step.shape.is_array() ? 1 : std::ssize(step.shape.elements());
    for (int64_t i = 0; i < outputs; ++i) {
      const int64_t destiny = Destiny({&step, i});
      const int64_t updated = destiny < 0 ? -1 : UpdatedInput(step, i);
      if (updated >= 0 && LastUse(inputs[updated]) == position) {
        destiny_.try_emplace(inputs[updated], destiny);
      }
    }
  }
}

int64_t Liveness::LastUse(Stored array) const {
  const auto found = last_use_.find(array);
  return found == last_use_.end() ? -1 : found->second;
}

int64_t Liveness::Destiny(Stored array) const {
  const auto found = destiny_.find(array);
  return found == destiny_.end() ? -1 : found->second;
}

}  // namespace tensord::compiler
