// The kernels of a `weights-product`. Each computes its weights from what is stored, as it needs
// them.
#pragma once

#include <string>

#include "compiler/codegen/kernels.h"
#include "compiler/schedule/weights_schedule.h"

namespace tensord::compiler {

// One of the instruction's products.
struct WeightsPart {
  const hlo::Instruction& op;
  int64_t number = 0;

  const hlo::WeightsProductSpec& spec() const { return op.get<hlo::WeightsProductSpec>(); }
  const hlo::Instruction& input() const { return *op.called[0]->root->operand(0); }
  const hlo::Instruction& weights() const { return *op.called[0]->root->operand(1 + number); }
  const Shape& result() const { return op.shape.elements()[number]; }
  int64_t rows() const { return input().dims()[0]; }
  int64_t depth() const { return input().dims()[1] / spec().splits; }  // Of one split.
  int64_t channels() const { return weights().dims()[0]; }

  Array ResultArray(KernelFunction& function, const Formats& formats) const {
    return {function.Buffer(static_cast<int>(std::ssize(op.operands) + number)),
            formats.MemoryType(result().element_type()), result().element_count()};
  }
};

Kernel EmitThinProduct(llvm::Module& module, const Machine& machine, const std::string& symbol,
                       const hlo::Instruction& op);
Kernel EmitWideProduct(llvm::Module& module, const Machine& machine, const std::string& symbol,
                       const TileKernel& source);
Kernel EmitCpuWeightsProduct(llvm::Module& module, const Machine& machine,
                             const std::string& symbol, const hlo::Instruction& op);

}  // namespace tensord::compiler
