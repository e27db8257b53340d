// The kinds of generated kernel.
#pragma once

#include <string>

#include "compiler/codegen/codegen.h"
#include "compiler/codegen/tasks.h"
#include "compiler/codegen/values.h"

namespace tensord::compiler {

size_t BufferCount(const KernelGroup& group);
Kernel EmitFusions(llvm::Module& module, const Machine& machine, const std::string& symbol,
                   const KernelGroup& group);

Kernel EmitRadixPass(llvm::Module& module, const Machine& machine, const std::string& symbol,
                     const RadixPass& pass);
Kernel EmitLoop(llvm::Module& module, const Machine& machine, const std::string& symbol,
                const LoopKernel& loop);
// Any of those below, or of tiles/weights_kernels.h.
Kernel EmitTileKernel(llvm::Module& module, const Machine& machine, const std::string& symbol,
                      const TileKernel& source);
Kernel EmitRaggedGemm(llvm::Module& module, const Machine& machine, const std::string& symbol,
                      const TileKernel& source);
Kernel EmitAttention(llvm::Module& module, const Machine& machine, const std::string& symbol,
                     const TileKernel& source);
Kernel EmitInt8Product(llvm::Module& module, const Machine& machine, const std::string& symbol,
                       const TileKernel& source);
Kernel EmitReducedProduct(llvm::Module& module, const Machine& machine, const std::string& symbol,
                          const hlo::Instruction& op);

// The bodies of fusions with a sweep.
void EmitScan(KernelFunction& function, ValueEmitter& values, const KernelAnalysis& kernel,
              const Schedule& schedule);
void EmitShortSort(KernelFunction& function, ValueEmitter& values, const KernelAnalysis& kernel);

// The bodies of fusions whose hero updates its operands in place.
void EmitSliceUpdate(KernelFunction& function, ValueEmitter& values, const KernelAnalysis& kernel,
                     const Schedule& schedule);
void EmitScatter(KernelFunction& function, ValueEmitter& values, const KernelAnalysis& kernel,
                 const Schedule& schedule, const Target& target);

}  // namespace tensord::compiler
