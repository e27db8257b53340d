#include "compiler/index/op_facts.h"
#include "compiler/tiles/attention_kernel.h"
#include "compiler/tiles/weights_kernels.h"

namespace tensord::compiler {

using hlo::Opcode;

double TileKernelFlops(const hlo::Instruction& op) {
  if (op.opcode == Opcode::kAttention) return AttentionFlops(op);
  const auto depth = static_cast<double>(op.called[0]->root->operand(0)->dims()[1]);
  if (op.opcode == Opcode::kInt8Product) return 2 * depth * static_cast<double>(ElementCount(op));
  if (op.opcode == Opcode::kReducedProduct) {
    const std::vector<hlo::Instruction*>& views = op.called[0]->root->operands;
    return 2 * depth * static_cast<double>(views[0]->dims()[0] * views[1]->dims()[0]);
  }
  double flops = 0;
  for (int64_t i = 0; i < op.get<hlo::WeightsProductSpec>().products; ++i) {
    const WeightsPart part = {op, i};
    flops += 2 * depth * static_cast<double>(part.rows() * part.channels());
  }
  return flops;
}

Kernel EmitTileKernel(llvm::Module& module, const Machine& machine, const std::string& symbol,
                      const TileKernel& source) {
  const hlo::Instruction& op = *source.op;
  if (op.opcode == Opcode::kAttention) return EmitAttention(module, machine, symbol, source);
  if (op.opcode == Opcode::kRaggedGemm) return EmitRaggedGemm(module, machine, symbol, source);
  if (op.opcode == Opcode::kInt8Product) return EmitInt8Product(module, machine, symbol, source);
  if (op.opcode == Opcode::kReducedProduct) return EmitReducedProduct(module, machine, symbol, op);
  if (!machine.target().is_gpu()) return EmitCpuWeightsProduct(module, machine, symbol, op);
  return op.get<hlo::WeightsProductSpec>().kernel == WeightsKernel::kWide
             ? EmitWideProduct(module, machine, symbol, source)
             : EmitThinProduct(module, machine, symbol, op);
}

}  // namespace tensord::compiler
