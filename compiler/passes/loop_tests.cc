// A loop's condition runs as kernels of its own, which read again what the body has just written.
// At the end of the body it fuses with those, and state that only the condition read is dropped.
#include <algorithm>

#include "compiler/index/op_facts.h"
#include "compiler/passes/passes.h"

namespace tensord::compiler {
namespace {

using hlo::Builder;
using hlo::Op;
using hlo::Opcode;

// The condition is copied, so it must be short and run nothing that could be long.
bool IsWorthMoving(const hlo::Computation& condition) {
  constexpr size_t kMaxTestOps = 256;
  const auto reduces = [](const auto& op) { return op->opcode == Opcode::kReduce; };
  const auto is_plain = [](const auto& op) {
    return op->opcode == Opcode::kReduce ||
           (op->called.empty() && !Has(op->opcode, hlo::kHasEffect) &&
            op->opcode != Opcode::kCustomCall);
  };
  return condition.instructions.size() <= kMaxTestOps &&
         std::ranges::any_of(condition.instructions, reduces) &&
         std::ranges::all_of(condition.instructions, is_plain);
}

std::vector<Op> FirstElements(Builder& b, Op tuple, size_t count) {
  std::vector<Op> elements;
  while (elements.size() < count) elements.push_back(b.Element(tuple, std::ssize(elements)));
  return elements;
}

// The state gains a last element, which says whether the loop goes on.
Op WithTestInBody(Builder& outer, Op loop) {
  const size_t count = loop->shape.elements().size();
  const auto with_test = [&](Builder& b, Op state) {
    std::vector<Op> elements = FirstElements(b, state, count);
    elements.push_back(b.Inline(*loop->called[0], {state}));
    return b.Tuple(elements);
  };
  Op start = with_test(outer, loop->operand(0));
  Builder condition(outer.module(), loop->called[0]->name);
  Op goes_on = condition.Element(condition.Parameter(start->shape), static_cast<int64_t>(count));
  Builder body(outer.module(), loop->called[1]->name);
  Op old_state = body.Tuple(FirstElements(body, body.Parameter(start->shape), count));
  Op next = with_test(body, body.Inline(*loop->called[1], {old_state}));
  outer.Update(condition.status());
  outer.Update(body.status());
  Op moved =
      outer.Make(Opcode::kWhile, {start}, {}, {condition.Finish(goes_on), body.Finish(next)});
  return outer.Tuple(FirstElements(outer, moved, count));
}

}  // namespace

absl::StatusOr<bool> MoveTestsIntoBodies(hlo::Module& module, const Job& /*job*/) {
  return Rewrite(module, [](Builder& b, Op op) -> Op {
    const bool moves = op->opcode == Opcode::kWhile && IsWorthMoving(*op->called[0]);
    return moves ? WithTestInBody(b, op) : nullptr;
  });
}

}  // namespace tensord::compiler
