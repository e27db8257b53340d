#include "compiler/products/weights_outliner.h"

#include "compiler/index/dims.h"
#include "compiler/index/op_facts.h"
#include "compiler/schedule/weight_layout.h"

namespace tensord::compiler {
namespace {

using hlo::Op;
using hlo::Opcode;

constexpr size_t kMaxOpsPerWeight = 48;

bool IsCheapForWeights(const hlo::Instruction& op, bool only_here) {
  if (IsView(op) || op.opcode == Opcode::kIota) return true;
  if (op.opcode == Opcode::kConcatenate) return op.operands.size() <= 8;
  if (op.opcode == Opcode::kBitcastConvert) return !IsAlias(op) && op.rank() > 0;
  if (op.opcode == Opcode::kDivide) return IsFloat(op.type()) && op.rank() > 0;
  // Elsewhere a product may yet be fused with a sum, and then the two copies would differ.
  const bool may_differ = !only_here && MayFuseProducts(op.type()) && op.opcode != Opcode::kConvert;
  return Has(op.opcode, hlo::kElementwise) && !Has(op.opcode, hlo::kCostly) && op.rank() > 0 &&
         !may_differ;
}

bool IsHalfFloat(ElementType type) { return IsFloat(type) && ByteWidth(type) == 2; }

// The ops that make weights of integers, scales and zero points.
bool MayStayWide(const hlo::Instruction& op) {
  return op.opcode == Opcode::kConvert || op.opcode == Opcode::kMultiply ||
         op.opcode == Opcode::kAdd || op.opcode == Opcode::kSubtract ||
         Has(op.opcode, hlo::kReindexes);
}

}  // namespace

Op AsMatrix(hlo::Builder& b, Op value, const DotOperand& axes) {
  const Dims depth = Join(axes.batch, axes.contracting);
  return b.Reshape(b.Transpose(value, Join(axes.free, depth)),
                   {axes.FreeSize(), Product(Pick(axes.value->dims(), depth))});
}

Op WeightsOutliner::Parameter(Op array) {
  Op& parameter = parameters_[array];
  if (parameter == nullptr) parameter = b_.Parameter(operands_.emplace_back(array)->shape);
  return parameter;
}

Op WeightsOutliner::Weights(const DotOperand& weights) {
  copies_.clear();
  Op matrix = AsMatrix(b_, Copy(weights.value, true), weights);
  b_.Finish(matrix);  // It stays in the module even if nothing comes to call it.
  return matrix;
}

// `only_here` says that nothing else uses `op`'s user.
Op WeightsOutliner::Copy(Op op, bool only_here) {
  if (const auto found = copies_.find(op); found != copies_.end()) return found->second;
  if (op->opcode == Opcode::kConstant && op->rank() == 0) return b_.Constant(op->get<Literal>());
  const auto uses = uses_.find(op);
  only_here &= uses != uses_.end() && uses->second == 1;
  if (!op->shape.is_array() || !IsCheapForWeights(*op, only_here) ||
      copies_.size() >= kMaxOpsPerWeight) {
    return Parameter(op);
  }
  copies_[op] = nullptr;  // It counts from now on.
  const bool is_wide = widens_ && only_here && IsHalfFloat(op->type()) && MayStayWide(*op);
  std::vector<Op> operands;
  for (Op operand : op->operands) {
    // The indices of a codebook are the weights. Those of any other view are small.
    const bool is_input = IsTableLookup(*op) ? operands.empty() : IsView(*op) && !operands.empty();
    Op copy = is_input ? Parameter(operand) : Copy(operand, only_here);
    const bool widens_operand = is_wide && IsHalfFloat(operand->type());
    operands.push_back(b_.Convert(copy, widens_operand ? ElementType::kF32 : operand->type()));
  }
  const Shape shape(is_wide ? ElementType::kF32 : op->type(), op->dims());
  return copies_[op] = b_.MakeWithShape(op->opcode, shape, operands, op->attributes);
}

}  // namespace tensord::compiler
