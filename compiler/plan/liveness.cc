#include "compiler/plan/liveness.h"

#include <algorithm>

#include "compiler/index/op_facts.h"

namespace tensord::compiler {

using hlo::Instruction;
using hlo::Opcode;

namespace {

// InputsOf(step)[input], in a time that does not depend on how many there are.
Stored InputOf(const Instruction& step, int64_t input) {
  for (const Instruction* operand : step.operands) {
    const int64_t count = operand->shape.is_array() ? 1 : std::ssize(operand->operands);
    if (input < count)
      return StoredAs(operand->shape.is_array() ? operand : operand->operand(input));
    input -= count;
  }
  return {};
}

// The input that some branch passes on as this result, unchanged or updated in place; or -1.
int64_t InputPassedThrough(const Instruction& conditional, int64_t result) {
  int64_t first_input = 1;
  for (const hlo::Computation* branch : conditional.called) {
    Stored array = StoredAs(branch->root->operand(result));
    for (int64_t input = 0; (input = UpdatedInput(*array.first, array.second)) >= 0;) {
      array = InputOf(*array.first, input);
    }
    if (array.first == branch->parameters[0]) return first_input + array.second;
    first_input += std::ssize(branch->parameters[0]->shape.elements());
  }
  return -1;
}

}  // namespace

bool IsLoopInvariant(const Instruction& loop, int64_t element) {
  const hlo::Computation& body = *loop.called[1];
  return StoredAs(body.root->operand(element)) == Stored(body.parameters[0], element);
}

Stored StoredAs(const Instruction* op) {
  while (true) {
    op = BehindAliases(op);
    if (op->opcode != Opcode::kGetTupleElement) return {op, 0};
    const Instruction* tuple = op->operand(0);
    const bool passed_on =
        tuple->opcode == Opcode::kOptimizationBarrier ||
        (tuple->opcode == Opcode::kWhile && IsLoopInvariant(*tuple, op->number()));
    if (!passed_on) return {tuple, op->number()};
    op = tuple->operand(0)->operand(op->number());
  }
}

bool TakesNoTime(const Instruction& op) {
  return IsAlias(op) || op.opcode == Opcode::kGetTupleElement || op.opcode == Opcode::kTuple ||
         op.opcode == Opcode::kOptimizationBarrier || op.opcode == Opcode::kConstant ||
         op.opcode == Opcode::kParameter;
}

std::vector<Stored> InputsOf(const Instruction& step) {
  std::vector<Stored> inputs;
  if (TakesNoTime(step)) return inputs;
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
  if (step.opcode == Opcode::kRoutine) {
    const RoutineArray::Access access = ArraysOf(step.get<Routine>())[result].access;
    return access == RoutineArray::Access::kUpdated ? result : -1;
  }
  if (step.opcode == Opcode::kWhile) return IsLoopInvariant(step, result) ? -1 : result;
  if (step.opcode == Opcode::kConditional) return InputPassedThrough(step, result);
  if (step.opcode != Opcode::kFusion) return -1;
  const Instruction* root = step.called[0]->root;
  const Instruction* hero = root->opcode == Opcode::kTuple ? root->operand(0) : root;
  if (hero->opcode == Opcode::kGetTupleElement) hero = hero->operand(0);
  return result < DestinationCount(*hero) ? hero->operand(result)->number() : -1;
}

Liveness::Liveness(const hlo::Computation& computation, Resources& resources) {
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
      if (destiny < 0) continue;
      const auto pass_on = [&](int64_t input) {
        if (LastUse(inputs[input]) == position) destiny_.try_emplace(inputs[input], destiny);
      };
      if (const int64_t updated = UpdatedInput(step, i); updated >= 0) {
        pass_on(updated);
      } else if (step.opcode == Opcode::kFusion) {
        const Resources::Fused& fused = resources.Analyze(*step.called[0]);
        for (int64_t k = 0; k < std::ssize(inputs); ++k) {
          if (fused.MayOverwrite(i, k) && std::ranges::count(inputs, inputs[k]) == 1) pass_on(k);
        }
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
