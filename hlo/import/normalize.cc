#include "hlo/import/normalize.h"

#include <algorithm>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

namespace tensord::hlo {
namespace {

using Instructions = std::vector<std::unique_ptr<Instruction>>;

void ReplaceBuiltInCall(Instruction& op) {
  constexpr std::string_view kMarkers[] = {"Sharding",
                                           "xla.sdy.FuncResultSharding",
                                           "LayoutConstraint",
                                           "annotate_device_placement",
                                           "SPMDFullToShardShape",
                                           "SPMDShardToFullShape"};
  const auto* call = std::get_if<CustomCallSpec>(&op.attributes);
  if (call == nullptr) return;
  if (call->target != "ApproxTopK") op.called.clear();  // No other target runs a computation.
  if (op.operands.size() != 1) return;
  const std::vector<Shape>& results = op.shape.elements();
  if (std::ranges::count(kMarkers, call->target) > 0) {
    op.opcode = Opcode::kCopy;
    op.attributes = {};
  } else if (call->target == "TopK" && !results.empty() && results[0].rank() > 0) {
    op.opcode = Opcode::kTopK;
    op.attributes = TopKSpec{results[0].dims().back()};
  }
}

bool DifferInPrecision(const Shape& a, const Shape& b) {
  const ElementType x = a.element_type();
  const ElementType y = b.element_type();
  return a.is_array() && b.is_array() && x != y &&
         ((IsFloat(x) && IsFloat(y)) || (IsComplex(x) && IsComplex(y)));
}

Instruction Conversion(Instruction* from, Shape to, const Origin& origin) {
  return {.opcode = Opcode::kConvert, .shape = std::move(to), .operands = {from}, .origin = origin};
}

// The combiner's types win. `before` gets the instructions that must come before `op`.
void ConvertAroundReduction(Instruction& op, Instructions& before) {
  const size_t count = op.operands.size() / 2;
  if (count == 0 || op.called.size() != 1 || op.called[0]->parameters.size() != 2 * count) return;
  const std::vector<Instruction*>& scalars = op.called[0]->parameters;
  if (std::ranges::count(scalars, nullptr) > 0) return;
  for (size_t i = 0; i < 2 * count; ++i) {
    Instruction*& operand = op.operands[i];
    const Shape& scalar = scalars[i % count]->shape;
    if (!DifferInPrecision(operand->shape, scalar)) continue;
    before.push_back(std::make_unique<Instruction>(
        Conversion(operand, Shape(scalar.element_type(), operand->dims()), op.origin)));
    operand = before.back().get();
  }
  if (!DifferInPrecision(op.shape, scalars[0]->shape)) return;
  Instruction* reduction = before.emplace_back(std::make_unique<Instruction>(op)).get();
  reduction->shape = Shape(scalars[0]->type(), op.dims());
  op = Conversion(reduction, op.shape, op.origin);
}

// An algorithm of one pass over 16-bit operands rounds its operands to that type. Any other is
// taken to ask for the highest precision.
void SpellOutAlgorithm(Instruction& dot, Instructions& before) {
  auto* spec = std::get_if<DotSpec>(&dot.attributes);
  if (spec == nullptr || spec->algorithm.empty()) return;
  const std::string algorithm = std::exchange(spec->algorithm, {});
  if (algorithm == "unset") return;
  spec->precision = Precision::kHighest;
  if (algorithm != "dot_bf16_bf16_f32" && algorithm != "dot_f16_f16_f32") return;
  const ElementType type = algorithm == "dot_f16_f16_f32" ? ElementType::kF16 : ElementType::kBF16;
  for (Instruction*& operand : dot.operands) {
    const Shape narrow(type, operand->dims());
    if (!DifferInPrecision(operand->shape, narrow)) continue;
    before.push_back(std::make_unique<Instruction>(Conversion(operand, narrow, dot.origin)));
    operand = before.back().get();
  }
}

}  // namespace

void Normalize(Module& module) {
  for (const auto& computation : module.computations) {
    Instructions normal;
    normal.reserve(computation->instructions.size());
    for (std::unique_ptr<Instruction>& op : computation->instructions) {
      if (op->opcode == Opcode::kCustomCall) ReplaceBuiltInCall(*op);
      if (op->opcode == Opcode::kDot) SpellOutAlgorithm(*op, normal);
      if (op->opcode == Opcode::kReduce || op->opcode == Opcode::kReduceWindow) {
        ConvertAroundReduction(*op, normal);
      }
      normal.push_back(std::move(op));
    }
    computation->instructions = std::move(normal);
  }
}

}  // namespace tensord::hlo
