#include "compiler/attention/dropout.h"

#include <algorithm>

#include "compiler/index/op_facts.h"

namespace tensord::compiler::attention {
namespace {

using hlo::Opcode;

Element BehindConversions(Element x) {
  while (Rearranges(*x.op) || ChangesPrecision(*x.op)) x = OperandOf(x);
  return x;
}

// The step that `x` is, of this operand.
std::optional<DropoutStep> StepOn(const Element& x, int64_t operand) {
  const Opcode opcode = x.op->opcode;
  if (opcode == Opcode::kMultiply || (opcode == Opcode::kDivide && operand == 0)) {
    return {{opcode, BehindWidening(OperandOf(x, 1 - operand))}};
  }
  if (opcode == Opcode::kSelect && operand > 0 && FloatSplat(*x.op->operand(3 - operand)) == 0) {
    return {{opcode, BehindViews(OperandOf(x)), operand == 1}};
  }
  return std::nullopt;
}

bool IsSameStep(const DropoutStep& a, const DropoutStep& b) {
  const std::optional<double> number = FloatSplat(*a.other.op);
  return a.opcode == b.opcode && a.keeps == b.keeps &&
         (number ? number == FloatSplat(*b.other.op) : a.other == b.other);
}

}  // namespace

Dropout TakeDropout(Element& x, const absl::flat_hash_set<hlo::Op>& region) {
  const auto in_region = [&](hlo::Op op) { return region.contains(op); };
  for (Dropout steps;;) {
    const Element next = BehindConversions(x);
    const std::vector<hlo::Op>& operands = next.op->operands;
    if (std::ranges::count_if(operands, in_region) != 1) return steps;
    const int64_t operand = std::ranges::find_if(operands, in_region) - operands.begin();
    const std::optional<DropoutStep> step = StepOn(next, operand);
    if (!step) return steps;
    steps.insert(steps.begin(), *step);
    x = OperandOf(next, operand);
  }
}

std::optional<Element> BeforeDropout(Element x, Dropout steps) {
  x = BehindConversions(x);
  if (steps.empty()) return x;
  for (int64_t operand = 0; operand < std::ssize(x.op->operands); ++operand) {
    const std::optional<DropoutStep> step = StepOn(x, operand);
    const auto same = std::ranges::find_if(
        steps, [&](const DropoutStep& each) { return step && IsSameStep(each, *step); });
    if (same == steps.end()) continue;
    steps.erase(same);
    return BeforeDropout(OperandOf(x, operand), std::move(steps));
  }
  return std::nullopt;
}

}  // namespace tensord::compiler::attention
