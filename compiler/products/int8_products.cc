// A library gives a product of s8 only as s32, which another kernel would then read and scale.
#include <algorithm>

#include "compiler/index/dims.h"
#include "compiler/index/op_facts.h"
#include "compiler/lowering/kernel_inputs.h"
#include "compiler/lowering/product_types.h"
#include "compiler/products/products.h"
#include "compiler/products/weights_outliner.h"
#include "core/base/status_macros.h"

namespace tensord::compiler {
namespace {

using hlo::Builder;
using hlo::Op;
using hlo::Opcode;

constexpr int64_t kAlignedBytes = 16;
constexpr size_t kMaxEpilogueOps = 12;
// Half of a block's sums for each multiprocessor. A library has smaller tiles for less.
constexpr int64_t kMinSumsPerUnit = int64_t{64} * 256;

bool IsLargeInt8Dot(const hlo::Instruction& op, const Target& target) {
  const auto is_s8 = [](Op x) { return x->type() == ElementType::kS8; };
  if (op.opcode != Opcode::kDot || op.type() != ElementType::kS32 ||
      !std::ranges::all_of(op.operands, is_s8)) {
    return false;
  }
  const DotOperand left = LeftOf(op);
  return SuitsInt8Gemm(op, target) && left.batch.empty() && left.FreeSize() >= 128 &&
         left.ContractedSize() % kAlignedBytes == 0 &&
         RightOf(op).FreeSize() % kAlignedBytes == 0 &&
         ElementCount(op) >= kMinSumsPerUnit * target.compute_units;
}

// The dot, and then each op that is the only user of the one before.
std::vector<Op> ChainFrom(Op dot, const Graph& graph) {
  std::vector<Op> chain = {dot};
  while (chain.size() <= kMaxEpilogueOps && graph.users.at(chain.back()).size() == 1) {
    Op user = graph.users.at(chain.back())[0];
    const bool is_cheap = Has(user->opcode, hlo::kElementwise) && !Has(user->opcode, hlo::kCostly);
    if ((!is_cheap && user->opcode != Opcode::kReshape) || ByteWidth(user->type()) > 4) break;
    chain.push_back(user);
  }
  return chain;
}

Op MakeInt8Product(Builder& b, const std::vector<Op>& chain) {
  Op dot = chain[0];
  const Dims dims = {LeftOf(*dot).FreeSize(), RightOf(*dot).FreeSize()};
  KernelInputs inputs(b.module());
  for (const DotOperand& operand : {LeftOf(*dot), RightOf(*dot)}) {
    inputs.Add(AsMatrix(b, operand.value, operand), kAlignedBytes);
  }
  Builder epilogue(b.module(), "epilogue");
  Op value = epilogue.Parameter({ElementType::kS32, {}});
  for (size_t i = 1; i < chain.size(); ++i) {
    if (chain[i]->opcode == Opcode::kReshape) continue;
    std::vector<Op> operands;
    for (Op operand : chain[i]->operands) {
      if (operand == chain[i - 1]) {
        operands.push_back(value);
      } else if (const hlo::Instruction* number = SplatConstant(*operand)) {
        operands.push_back(epilogue.Constant(number->get<Literal>()));
      } else {
        inputs.Add(operand->rank() == 0 ? b.Broadcast(operand, dims, {})
                                        : b.Reshape(operand, dims));
        operands.push_back(epilogue.Parameter({operand->type(), {}}));
      }
    }
    value = epilogue.MakeWithShape(chain[i]->opcode, {chain[i]->type(), {}}, operands,
                                   chain[i]->attributes);
  }
  b.Update(epilogue.status());
  hlo::Computation* views = inputs.Finish(b);
  Op product = b.MakeWithShape(Opcode::kInt8Product, {value->type(), dims}, inputs.operands(), {},
                               {views, epilogue.Finish(value)});
  product->name = dot->name;
  return b.Reshape(product, chain.back()->dims());
}

absl::StatusOr<bool> FuseInt8ProductsOf(hlo::Module& module, hlo::Computation& computation,
                                        const Target& target) {
  std::optional<Graph> graph;
  absl::flat_hash_map<Op, std::vector<Op>> chains;  // By their last op.
  for (const auto& op : computation.instructions) {
    if (!IsLargeInt8Dot(*op, target)) continue;
    if (!graph) graph.emplace(computation);
    std::vector<Op> chain = ChainFrom(op.get(), *graph);
    // Where the chains of two dots meet, the later one ends.
    for (const auto& [last, other] : chains) {
      chain.erase(std::ranges::find_first_of(chain, other), chain.end());
    }
    if (chain.back()->type() != ElementType::kS32) chains[chain.back()] = chain;
  }
  if (chains.empty()) return false;
  return Rewrite(module, computation, [&](Builder& b, Op op) -> Op {
    const auto chain = chains.find(op);
    return chain == chains.end() ? nullptr : MakeInt8Product(b, chain->second);
  });
}

}  // namespace

absl::StatusOr<bool> FuseInt8Products(hlo::Module& module, const Job& job) {
  // The kernel has been measured against the library only on Hopper.
  if (!job.options.fusion || job.target.compute_capability() != 90) return false;
  bool changed = false;
  for (hlo::Computation* computation : StepComputations(module)) {
    TD_ASSIGN_OR_RETURN(const bool fused, FuseInt8ProductsOf(module, *computation, job.target));
    changed |= fused;
  }
  return changed;
}

}  // namespace tensord::compiler
