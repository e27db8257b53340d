// What the GPU's and the CPU's attention kernels share: the instruction's arrays, and the walk over
// the tiles that its table names. hlo::AttentionSpec says what they compute.
#pragma once

#include <span>
#include <vector>

#include "compiler/codegen/tasks.h"
#include "compiler/codegen/values.h"
#include "compiler/schedule/attention_schedule.h"

namespace tensord::compiler {

// One task: a tile of held rows, in one item of the batch and one split.
class AttentionTask {
 public:
  static AttentionSizes SizesOf(const hlo::Instruction& op);
  static int64_t CountOf(const hlo::Instruction& op);

  // `buffers` are the operands and then the results.
  AttentionTask(Nest& nest, const Machine& machine, const hlo::Instruction& op,
                const Values& buffers, Expr task);

  const hlo::AttentionSpec& spec() const { return spec_; }
  const AttentionSizes& sizes() const { return sizes_; }
  ValueEmitter& values() { return values_; }
  Expr item() const { return item_; }
  Expr first_held() const { return held_tile_ * spec_.held_tile; }

  const hlo::Instruction& streamed(int64_t i) const { return *views_[1 + i]; }
  const hlo::Instruction& held(int64_t i) const { return *views_[3 + i]; }
  std::span<hlo::Instruction* const> further() const { return views_.subspan(3 + spec_.products); }

  // Entries of the table, which are i32: the task's first, and the one after another.
  Value FirstEntry();
  Value NextEntry(Value entry);
  Value IsVisited(Value entry);  // False once the task is done.
  void ForEachEntry(absl::FunctionRef<void(Value)> visit);
  // The first streamed row of an entry's tile, or of the last tile if it names none.
  Expr FirstStreamed(Value entry);

  // Calls `weigh` with the function that suits the entry's tile: in a branch for each, if they
  // differ. Its flag says whether the tile may reach past the streamed rows.
  void ForFunctionOf(Value entry, absl::FunctionRef<void(const hlo::Computation&, bool)> weigh);

  // `row`, or the last one if it is past that. Either may have lanes.
  Expr Clamped(Expr row, int64_t rows) { return nest_.AtMost(row, rows - 1); }
  // These take a held row that exists.
  void StoreSum(int64_t sum, Expr row, Expr column, Value value);
  void StoreStatistics(Expr row, Value largest, Value total);

 private:
  Value Entry(Expr tile);

  const hlo::Instruction& op_;
  const hlo::AttentionSpec& spec_;
  std::span<hlo::Instruction* const> views_;
  AttentionSizes sizes_;
  int64_t tiles_;  // Streamed.
  Nest& nest_;
  Ir& ir_;
  // The views need neither.
  KernelAnalysis no_analysis_;
  Schedule no_schedule_;
  ValueEmitter values_;
  std::vector<Array> results_;
  Expr item_;
  Expr split_;
  Expr held_tile_;
};

double AttentionFlops(const hlo::Instruction& op);

// The first gives the bytes of shared memory that it needs.
int64_t EmitGpuAttention(KernelFunction& function, AttentionTask& task, Expr thread,
                         bool use_wgmma);
void EmitCpuAttention(KernelFunction& function, const Machine& machine, AttentionTask& task);
void EmitCpuDecoding(KernelFunction& function, const Machine& machine, AttentionTask& task);

}  // namespace tensord::compiler
