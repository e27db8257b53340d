// Passes that remove work: what is unused, what is repeated, and what is known at compile time.
#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>
#include <absl/hash/hash.h>

#include <algorithm>
#include <ranges>
#include <string>
#include <string_view>

#include "compiler/index/op_facts.h"
#include "compiler/passes/passes.h"
#include "hlo/import/text/printer.h"
#include "hlo/interpreter/interpreter.h"

namespace tensord::compiler {
namespace {

using hlo::Op;
using hlo::Opcode;

// The interpreter is slow, and a large constant must be stored and read.
constexpr int64_t kMaxFoldedElements = 1024;

bool IsFoldable(const hlo::Instruction& op) {
  const bool cheap = Has(op.opcode, hlo::kElementwise) || op.opcode == Opcode::kBitcastConvert ||
                     op.opcode == Opcode::kConcatenate || op.opcode == Opcode::kDynamicSlice ||
                     (Has(op.opcode, hlo::kReindexes) && op.opcode != Opcode::kBroadcast);
  return cheap && op.shape.element_count() <= kMaxFoldedElements &&
         std::ranges::all_of(op.operands, [](Op operand) {
           return (operand->opcode == Opcode::kConstant || SplatConstant(*operand)) &&
                  operand->shape.element_count() <= kMaxFoldedElements;
         });
}

absl::StatusOr<Literal> Evaluate(const hlo::Instruction& op) {
  if (op.opcode == Opcode::kConstant) return op.get<Literal>();
  std::vector<Literal> operands;
  for (Op operand : op.operands) {
    absl::StatusOr<Literal> value = Evaluate(*operand);
    if (!value.ok()) return value;
    operands.push_back(*std::move(value));
  }
  const auto results = hlo::Interpret(op, operands);
  if (!results.ok()) return results.status();
  return results->front();
}

// In one order for both spellings of a commutative op.
std::vector<Op> OperandsInAnyOrder(Op op) {
  std::vector<Op> operands = op->operands;
  if (Has(op->opcode, hlo::kCommutative)) std::ranges::sort(operands);
  return operands;
}

// Covers the attributes in which many instructions on one operand differ.
struct InstructionHash {
  size_t operator()(Op op) const {
    size_t detail = 0;
    if (const auto* number = std::get_if<hlo::Number>(&op->attributes)) {
      detail = number->value;
    } else if (const auto* bounds = std::get_if<hlo::SliceBounds>(&op->attributes)) {
      detail = absl::HashOf(bounds->starts);
    } else if (const auto* literal = std::get_if<Literal>(&op->attributes)) {
      detail = absl::HashOf(std::string_view(reinterpret_cast<const char*>(literal->bytes().data()),
                                             literal->bytes().size()));
    }
    return absl::HashOf(op->opcode, OperandsInAnyOrder(op), op->shape.dims(), detail);
  }
};

struct InstructionEqual {
  bool operator()(Op a, Op b) const {
    return a->opcode == b->opcode && OperandsInAnyOrder(a) == OperandsInAnyOrder(b) &&
           a->shape == b->shape && a->called == b->called && a->attributes == b->attributes;
  }
};

}  // namespace

absl::StatusOr<bool> FoldConstants(hlo::Module& module, const Job& /*job*/) {
  return Rewrite(module, [](hlo::Builder& b, Op op) -> Op {
    if (!IsFoldable(*op)) return nullptr;
    absl::StatusOr<Literal> value = Evaluate(*op);
    return value.ok() ? b.Constant(*std::move(value)) : nullptr;
  });
}

absl::StatusOr<bool> RemoveDeadCode(hlo::Module& module, const Job& /*job*/) {
  bool removed = false;
  absl::flat_hash_set<const hlo::Computation*> called = {module.entry};
  const std::vector<hlo::Computation*> computations = module.CalleesFirst();
  for (hlo::Computation* computation : computations | std::views::reverse) {
    if (!called.contains(computation)) continue;
    removed |= RemoveUnused(*computation);
    for (const auto& op : computation->instructions) {
      called.insert(op->called.begin(), op->called.end());
    }
  }
  std::erase_if(module.computations,
                [&](const auto& each) { return !called.contains(each.get()); });
  return removed;
}

absl::StatusOr<bool> MergeCommonInstructions(hlo::Module& module, const Job& /*job*/) {
  absl::flat_hash_map<std::string, hlo::Computation*> by_text;
  absl::flat_hash_map<hlo::Computation*, hlo::Computation*> representatives;
  const hlo::Computation* current = nullptr;
  absl::flat_hash_set<Op, InstructionHash, InstructionEqual> seen;
  return Rewrite(module, [&](hlo::Builder& b, Op op) -> Op {
    if (std::exchange(current, &b.computation()) != &b.computation()) seen.clear();
    // Each loop and branch keeps computations and an operand tuple of its own. So does a barrier,
    // which therefore never equals another.
    if (Has(op->opcode, hlo::kHasEffect) || op->opcode == Opcode::kWhile ||
        op->opcode == Opcode::kConditional || op->opcode == Opcode::kTuple) {
      return nullptr;
    }
    for (hlo::Computation*& callee : op->called) {
      hlo::Computation*& first = representatives[callee];
      if (first == nullptr)
        first = by_text.try_emplace(CanonicalText(*callee), callee).first->second;
      first->commutes |= callee->commutes;
      callee = first;
    }
    const auto [equal, added] = seen.insert(op);
    return added ? nullptr : *equal;
  });
}

}  // namespace tensord::compiler
