#include <algorithm>

#include "compiler/index/dims.h"
#include "compiler/index/op_facts.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/rules.h"

namespace tensord::compiler {
namespace {

using hlo::Builder;
using hlo::Op;
using hlo::Opcode;

constexpr size_t kMaxConcatenated = 16;

bool IsEmpty(Op op) { return op->shape.is_array() && op->shape.element_count() == 0; }

Op EmptyConstant(Builder& b, const Shape& shape) { return b.Constant(*Literal::Zeros(shape)); }

// One value for each result of an op that may have several.
Op Results(Builder& b, Op op, absl::FunctionRef<Op(int64_t, const Shape&)> make) {
  if (op->shape.is_array()) return make(0, op->shape);
  std::vector<Op> results;
  for (const Shape& element : op->shape.elements()) {
    results.push_back(make(std::ssize(results), element));
  }
  return b.Tuple(results);
}

Op WithoutEmptyArrays(Builder& b, Op op) {
  if (op->opcode == Opcode::kConstant || op->opcode == Opcode::kParameter) return nullptr;
  if (IsEmpty(op)) return EmptyConstant(b, op->shape);
  if (std::ranges::none_of(op->operands, IsEmpty)) return nullptr;
  switch (op->opcode) {
    case Opcode::kReduce:
      return Results(b, op, [&](int64_t i, const Shape& shape) {
        Op init = op->operand(std::ssize(op->operands) / 2 + i);
        return b.Broadcast(init, shape.dims(), {});
      });
    case Opcode::kScatter:
      if (!IsEmpty(op->operand(0)) && !IsEmpty(op->operands.back())) return nullptr;
      return Results(b, op, [&](int64_t i, const Shape&) { return op->operand(i); });
    case Opcode::kDynamicUpdateSlice:
      return op->operand(0);
    case Opcode::kPad:
      return b.Broadcast(op->operand(1), op->dims(), {});
    case Opcode::kGather:
      return IsEmpty(op->operand(0)) ? b.SplatLike(op, 0) : nullptr;
    case Opcode::kDot:
    case Opcode::kConvolution:
      return b.SplatLike(op, 0);
    case Opcode::kConcatenate: {
      std::vector<Op> parts = op->operands;
      std::erase_if(parts, IsEmpty);
      return b.Concatenate(parts, op->number());
    }
    default:
      return nullptr;
  }
}

Op ConcatenateAsTree(Builder& b, std::vector<Op> parts, int64_t axis) {
  while (parts.size() > kMaxConcatenated) {
    std::vector<Op> groups;
    for (size_t i = 0; i < parts.size(); i += kMaxConcatenated) {
      const auto first = parts.begin() + static_cast<int64_t>(i);
      const auto count = static_cast<int64_t>(std::min(kMaxConcatenated, parts.size() - i));
      groups.push_back(b.Concatenate({first, first + count}, axis));
    }
    parts = std::move(groups);
  }
  return b.Concatenate(parts, axis);
}

}  // namespace

Op ApplyRequiredRules(Builder& b, Op op) {
  if (op->opcode == Opcode::kGetTupleElement && op->operand(0)->opcode == Opcode::kTuple) {
    return op->operand(0)->operand(op->number());
  }
  if (Op replacement = WithoutEmptyArrays(b, op)) return replacement;
  if (Has(op->opcode, hlo::kReindexes) && op->rank() == 0 && op->operand(0)->rank() == 0) {
    return op->operand(0);
  }
  if (op->opcode == Opcode::kConcatenate &&
      (op->operands.size() == 1 || op->operands.size() > kMaxConcatenated)) {
    return ConcatenateAsTree(b, op->operands, op->number());
  }
  return nullptr;
}

absl::StatusOr<bool> Simplify(hlo::Module& module, const Job& job) {
  return Rewrite(module, [&](Builder& b, Op op) -> Op {
    if (Op replacement = ApplyRequiredRules(b, op)) return replacement;
    if (job.options.optimization_level == 0 || !op->shape.is_array() || IsEmpty(op)) return nullptr;
    for (const auto rules : {ApplyMovementRules, ApplyArithmeticRules, ApplyIndexingRules}) {
      if (Op replacement = rules(b, op)) return replacement;
    }
    return nullptr;
  });
}

}  // namespace tensord::compiler
