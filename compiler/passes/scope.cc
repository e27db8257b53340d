#include "compiler/attention/loop_editor.h"

#include <algorithm>
#include <utility>

#include "compiler/index/op_facts.h"
#include "compiler/pass.h"

namespace tensord::compiler::attention {

using hlo::Op;

std::vector<Op> LoopsWithProducts(const hlo::Computation& computation) {
  const auto is_dot = [](const auto& op) { return op->opcode == hlo::Opcode::kDot; };
  std::vector<Op> loops;
  absl::flat_hash_map<Op, int> uses_of_tuples = {{computation.root, 1}};
  for (const auto& op : computation.instructions) {
    for (Op operand : op->operands) {
      if (operand->opcode == hlo::Opcode::kTuple) ++uses_of_tuples[operand];
    }
    if (op->opcode == hlo::Opcode::kWhile &&
        std::ranges::any_of(op->called[1]->instructions, is_dot)) {
      loops.push_back(op.get());
    }
  }
  std::erase_if(loops, [&](Op loop) { return uses_of_tuples[loop->operand(0)] != 1; });
  return loops;
}

LoopEditor::LoopEditor(hlo::Module& module, Op loop) : loop_(loop), b_(module, body()) {}

Op LoopEditor::Append(Op initial) {
  std::vector<Shape> elements = loop_->shape.elements();
  elements.push_back(initial->shape);
  const Shape state = Shape::Tuple(elements);
  for (Op op : {loop_, loop_->operand(0), loop_->called[0]->parameters[0], body().parameters[0],
                body().root}) {
    op->shape = state;
  }
  loop_->operand(0)->operands.push_back(initial);
  return body().root->operands.emplace_back(
      b_.Element(body().parameters[0], std::ssize(elements) - 1));
}

Op LoopEditor::Import(Op outer) {
  for (int64_t i = 0; i < std::ssize(body().root->operands); ++i) {
    if (Initial(i) == outer && StateElement(Next(i)) == i) return Next(i);
  }
  return Append(outer);
}

Op LoopEditor::Copy(Op op, std::vector<Op> operands) {
  b_.set_origin(op->origin);
  Op copy =
      b_.MakeWithShape(op->opcode, op->shape, std::move(operands), op->attributes, op->called);
  copy->name = op->name;
  return copy;
}

absl::Status LoopEditor::Finish() {
  if (!b_.status().ok()) return b_.status();
  for (const auto& op : body().instructions) {
    for (size_t i = 0; i < op->operands.size(); ++i) {
      const auto found = replacements_.find(op->operands[i]);
      // An element that is passed on unchanged stays so.
      const bool is_passed_on =
          op.get() == body().root && StateElement(op->operands[i]) == static_cast<int64_t>(i);
      if (found != replacements_.end() && !is_passed_on) op->operands[i] = found->second;
    }
  }
  replacements_.clear();
  RestoreOrder(body());
  RemoveUnused(body());
  return {};
}

}  // namespace tensord::compiler::attention
