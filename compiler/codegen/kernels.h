// The kinds of generated kernel.
#pragma once

#include <string>

#include "compiler/codegen/codegen.h"
#include "compiler/codegen/tasks.h"
#include "compiler/codegen/values.h"

namespace tensord::compiler {

Kernel EmitFusion(llvm::Module& module, const Machine& machine, const std::string& symbol,
                  const FusionKernel& fusion);

Kernel EmitSortPass(llvm::Module& module, const Machine& machine, const std::string& symbol,
                    const SortPass& pass);

// The bodies of fusions whose hero updates its operands in place.
void EmitSliceUpdate(KernelFunction& function, ValueEmitter& values, const KernelAnalysis& kernel,
                     const Schedule& schedule);
void EmitScatter(KernelFunction& function, ValueEmitter& values, const KernelAnalysis& kernel,
                 const Schedule& schedule, const Target& target);

}  // namespace tensord::compiler
