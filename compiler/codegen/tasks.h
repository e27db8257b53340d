// A kernel's entry point, and the mapping of its loops onto tasks, threads and vectors.
#pragma once

#include <absl/functional/function_ref.h>

#include <span>
#include <string>

#include "compiler/codegen/machine.h"
#include "compiler/codegen/nest.h"
#include "compiler/schedule/schedule.h"
#include "core/plan/plan.h"

namespace tensord::compiler {

class KernelFunction {
 public:
  // The indices of one tile: several if its rows are jammed, else one.
  using TileBody = absl::FunctionRef<void(std::span<const Index>)>;

  KernelFunction(llvm::Module& module, const Machine& machine, const std::string& symbol,
                 int buffers, int block_threads);

  Nest& nest() { return nest_; }
  // Null on a CPU.
  const GpuMachine* gpu() const { return gpu_; }
  Value Buffer(int number);
  // Says that nothing writes to the buffer while the kernel runs.
  void MarkConstant(int number);
  // The first buffers, all marked so.
  Values ConstantBuffers(int count);

  // On a GPU, the i64 number of the block's task among those of all bodies.
  Value TaskNumber();

  // Lets a GPU's kernel have several bodies, each with tasks of its own.
  void ExpectSeveralBodies() { has_several_bodies_ = true; }

  // Either of these two gives the kernel its body. A worker is a CPU's task or a GPU's thread.
  void ForEachWorker(int64_t count, Nest::LoopBody body);
  void ForEachTile(const Dims& dims, const Schedule& schedule, TileBody body);

  Kernel Finish(double nanoseconds);

 private:
  void CpuTiles(const Dims& dims, const Dims& blocks, const Schedule& schedule, TileBody body);
  void GpuTiles(const Dims& dims, const Dims& blocks, const Schedule& schedule, TileBody body);
  void EmitTile(const Dims& dims, Index blocks, const Schedule& schedule, TileBody body);
  void WithTail(Expr block, int64_t size, int step, absl::FunctionRef<void(Expr, int)> body);

  const GpuMachine* gpu_;
  llvm::Function* function_;
  Ir ir_;
  Nest nest_;
  Kernel kernel_;
  bool has_several_bodies_ = false;
};

}  // namespace tensord::compiler
