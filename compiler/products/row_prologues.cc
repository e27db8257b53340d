// Between two products of a decoding step there is a norm or an activation of one row. As a kernel
// of its own it takes longer to start than to run, so each block of the product computes it.
#include <algorithm>
#include <limits>
#include <map>

#include "compiler/index/op_facts.h"
#include "compiler/products/products.h"
#include "compiler/schedule/weights_schedule.h"
#include "core/base/status_macros.h"

namespace tensord::compiler {
namespace {

using hlo::Op;
using hlo::Opcode;

constexpr size_t kMaxPrologueOps = 64;
constexpr int64_t kMaxPrologueBytes = 96 << 10;  // That each block reads.
constexpr int64_t kMaxRowBytes = 32 << 10;       // In shared memory.
// Blocks of later rounds would only repeat the wait.
constexpr int64_t kMaxBlocksPerUnit = 5;
constexpr int64_t kNever = std::numeric_limits<int64_t>::max();

class PrologueFuser {
 public:
  PrologueFuser(hlo::Builder& outer, const Graph& graph, Op product)
      : outer_(outer),
        graph_(graph),
        product_(product),
        inputs_(*product->called[0]),
        row_(product->operand(inputs_.root->operand(0)->number())) {}

  bool Run() {
    if (std::ranges::count(product_->operands, row_) > 1 || !ChooseOps()) return false;
    // Equal products have come to share their computation.
    hlo::Computation* own = outer_.module().Clone(inputs_);
    hlo::Builder b(outer_.module(), *own);
    Op root = own->root;
    root->operands[0] = Copy(b, row_);
    for (Op value : stored_) root->operands.push_back(b.Reshape(Copy(b, value), row_->dims()));
    std::vector<Shape> views;
    for (Op view : root->operands) views.push_back(view->shape);
    root->shape = Shape::Tuple(views);
    std::vector<Shape> results = product_->shape.elements();
    results.insert(results.end(), views.begin() + 1 + std::ssize(results), views.end());
    product_->shape = Shape::Tuple(results);
    product_->called = {own};
    outer_.Update(b.status());
    RestoreOrder(*own);
    UseStoredValues();
    return true;
  }

 private:
  static bool IsFree(Op op) {
    return Has(op->opcode, hlo::kReindexes) || op->opcode == Opcode::kIota ||
           (op->opcode == Opcode::kConstant && op->rank() == 0);
  }

  static bool IsComputable(Op op) {
    return IsFree(op) || Has(op->opcode, hlo::kElementwise) ||
           (op->opcode == Opcode::kReduce && op->shape.is_array() && ElementCount(*op) == 1 &&
            KindOfReduce(*op) == ReduceKind::kRow);
  }

  // Where the rest of the computation first needs it.
  int64_t FirstOtherUse(Op op) const {
    int64_t first = kNever;
    for (Op user : graph_.users.at(op)) {
      const auto chosen = chosen_.find(user);
      if (chosen != chosen_.end()) {
        if (IsFree(user)) first = std::min(first, chosen->second);
      } else if (user != product_ || op != row_) {
        first = std::min(first, graph_.order.at(user));
      }
    }
    return first;
  }

  // From the row backwards. False unless that spares a kernel.
  bool ChooseOps() {
    if (!graph_.order.contains(row_)) return false;
    std::map<int64_t, Op, std::greater<>> open = {{graph_.order.at(row_), row_}};
    int64_t bytes = 0;
    bool computes = false;
    while (!open.empty()) {
      Op op = open.extract(open.begin()).mapped();
      const int64_t other_use = FirstOtherUse(op);
      const bool can_store =
          other_use > graph_.order.at(product_) && ElementCount(*op) == ElementCount(*row_);
      if (!IsComputable(op) || !(IsFree(op) || other_use == kNever || can_store)) {
        if (op->opcode == Opcode::kReduce) return false;
        bytes += op->shape.byte_size();
        continue;
      }
      chosen_[op] = other_use;
      computes |= !IsFree(op);
      if (!IsFree(op) && other_use != kNever) stored_.push_back(op);
      for (Op operand : op->operands) {
        if (graph_.order.contains(operand)) open.emplace(graph_.order.at(operand), operand);
      }
    }
    // It must read some array, which then takes the row's place among the operands.
    return computes && chosen_.size() <= kMaxPrologueOps && bytes > 0 && bytes <= kMaxPrologueBytes;
  }

  Op Copy(hlo::Builder& b, Op op) {
    if (const auto found = copies_.find(op); found != copies_.end()) return found->second;
    if (!chosen_.contains(op)) {
      if (!std::exchange(has_replaced_row_, true)) {
        // It takes the place of the row among the operands.
        Op parameter = b.computation().root->operand(0);
        parameter->shape = op->shape;
        product_->operands[parameter->number()] = op;
        return copies_[op] = parameter;
      }
      return copies_[op] = b.Parameter(product_->operands.emplace_back(op)->shape);
    }
    std::vector<Op> operands;
    for (Op operand : op->operands) operands.push_back(Copy(b, operand));
    return copies_[op] =
               b.MakeWithShape(op->opcode, op->shape, operands, op->attributes, op->called);
  }

  void UseStoredValues() {
    int64_t number = product_->get<hlo::WeightsProductSpec>().products;
    for (Op value : stored_) {
      Op result = outer_.Reshape(outer_.Element(product_, number++), value->dims());
      for (Op user : graph_.users.at(value)) {
        const auto chosen = chosen_.find(user);
        if (chosen == chosen_.end() || chosen->second != kNever) {
          std::ranges::replace(user->operands, value, result);
        }
      }
    }
  }

  hlo::Builder& outer_;
  const Graph& graph_;  // As it was before any product took its prologue.
  Op product_;
  hlo::Computation& inputs_;
  Op row_;
  absl::flat_hash_map<Op, int64_t> chosen_;  // With the first other use of each.
  std::vector<Op> stored_;                   // Those of them that become results.
  absl::flat_hash_map<Op, Op> copies_;
  bool has_replaced_row_ = false;
};

bool TakesPrologue(const hlo::Instruction& op, const Target& target) {
  if (op.opcode != Opcode::kWeightsProduct) return false;
  const auto& spec = op.get<hlo::WeightsProductSpec>();
  const std::vector<Op>& views = op.called[0]->root->operands;
  if (spec.kernel != WeightsKernel::kThin || views[0]->dims()[0] != 1) return false;
  int64_t blocks = 0;
  for (size_t i = 1; i < views.size(); ++i) blocks += BlockCount(spec.kernel, *views[i], 1, target);
  return blocks * spec.splits <= kMaxBlocksPerUnit * target.compute_units &&
         views[0]->shape.byte_size() / spec.splits <= kMaxRowBytes;
}

}  // namespace

absl::StatusOr<bool> FuseRowPrologues(hlo::Module& module, const Job& job) {
  bool changed = false;
  for (hlo::Computation* computation : StepComputations(module)) {
    std::vector<Op> products;
    for (const auto& op : computation->instructions) {
      if (TakesPrologue(*op, job.target)) products.push_back(op.get());
    }
    if (products.empty()) continue;
    const Graph graph(*computation);
    hlo::Builder b(module, *computation);
    for (Op product : products) changed |= PrologueFuser(b, graph, product).Run();
    TD_RETURN_IF_ERROR(b.status());
    RestoreOrder(*computation);
  }
  return changed;
}

}  // namespace tensord::compiler
