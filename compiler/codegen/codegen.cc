#include "compiler/codegen/codegen.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <atomic>
#include <thread>

#include "compiler/codegen/kernel_arguments.h"
#include "compiler/codegen/kernels.h"
#include "compiler/index/dims.h"
#include "core/base/status_macros.h"

namespace tensord::compiler {
namespace {

// Each module has a fixed cost, but small ones spread over threads and bound LLVM's memory.
constexpr int64_t kMaxKernelsInModule = 12;
constexpr size_t kMaxGpuBuffers = 500;  // Kernel arguments must fit in 4 KiB.

// Module `number` of `count` holds every count-th kernel.
absl::Status GenerateModule(const std::vector<KernelSource>& sources, Machine& machine,
                            size_t number, Plan& plan) {
  llvm::LLVMContext context;
  context.setDiscardValueNames(true);
  const std::unique_ptr<llvm::Module> module = machine.NewModule(context);
  for (size_t i = number; i < sources.size(); i += plan.code.size()) {
    const std::string symbol = absl::StrCat("kernel", i);
    if (const auto* group = std::get_if<KernelGroup>(&sources[i])) {
      const size_t buffers = BufferCount(*group);
      if (machine.target().is_gpu() && buffers > kMaxGpuBuffers) {
        return absl::UnimplementedError(absl::StrCat("an op reads and writes ", buffers,
                                                     " arrays; a GPU takes ", kMaxGpuBuffers));
      }
      plan.kernels[i] = EmitFusions(*module, machine, symbol, *group);
    } else if (const auto* loop = std::get_if<LoopKernel>(&sources[i])) {
      plan.kernels[i] = EmitLoop(*module, machine, symbol, *loop);
    } else if (const auto* tiles = std::get_if<TileKernel>(&sources[i])) {
      plan.kernels[i] = EmitTileKernel(*module, machine, symbol, *tiles);
    } else {
      plan.kernels[i] = EmitRadixPass(*module, machine, symbol, std::get<RadixPass>(sources[i]));
    }
    plan.kernels[i].arguments = ArgumentsOf(sources[i]);
    plan.kernels[i].code = static_cast<int32_t>(number);
  }
  TD_ASSIGN_OR_RETURN(plan.code[number], machine.Finish(*module));
  return absl::OkStatus();
}

}  // namespace

bool CanJoinGroup(const KernelAnalysis& kernel) {
  return kernel.row_rank < 0 && kernel.sweep == nullptr;
}

bool HasWgmma(const Target& target) {
  return target.kind == TargetKind::kCuda && target.compute_capability() == 90 &&
         target.ptx_version >= 80;
}

absl::Status GenerateCode(const std::vector<KernelSource>& sources, const Job& job, Plan& plan) {
  const int64_t count = std::ssize(sources);
  const int64_t threads = std::min<int64_t>(std::max(job.threads, 1), count);
  if (count == 0) return absl::OkStatus();
  plan.kernels.resize(count);
  plan.code.resize(RoundUp(CeilDivide(count, kMaxKernelsInModule), threads));

  std::atomic<size_t> next = 0;
  const auto work = [&]() -> absl::Status {
    TD_ASSIGN_OR_RETURN(const auto machine,
                        Machine::Create(job.target, job.options.optimization_level));
    for (size_t number = next++; number < plan.code.size(); number = next++) {
      TD_RETURN_IF_ERROR(GenerateModule(sources, *machine, number, plan));
    }
    return absl::OkStatus();
  };
  std::vector<absl::Status> outcomes(threads);
  {
    std::vector<std::jthread> helpers;
    for (int64_t i = 1; i < threads; ++i) helpers.emplace_back([&, i] { outcomes[i] = work(); });
    outcomes[0] = work();
  }
  for (const absl::Status& outcome : outcomes) TD_RETURN_IF_ERROR(outcome);
  return absl::OkStatus();
}

}  // namespace tensord::compiler
