// A GPU's thread computes runs of neighbouring weights, as the registers that tensor cores take.
#pragma once

#include <absl/functional/function_ref.h>

#include <vector>

#include "compiler/tiles/weights_kernels.h"

namespace tensord::compiler {

class WeightWords {
 public:
  WeightWords(KernelFunction& function, const WeightsPart& part, const WarpTile& tile,
              const Values& parameters);

  ValueEmitter& values() { return values_; }

  // The run from `depth` on, of each of a thread's channels. Those are `stride` apart, which must
  // be 1 where channels are neighbours in memory. Each run has one phase after another.
  std::vector<Values> OfChannels(Expr first_channel, int64_t stride, Expr depth);
  // Where channels are neighbours, a run may also have gaps: its words are `spacing` apart.
  std::vector<Values> OfNeighbours(Expr first_channel, Expr depth, int64_t spacing);
  // The same run of a row, in the same order.
  Values OfRow(absl::FunctionRef<Value(Expr depths)> read, Expr depth);

  // Asks the second-level cache for a weight's line. This neither waits nor touches memory.
  void Prefetch(Expr channel, Expr depth, Value is_wanted);

 private:
  // A number in a register: all of it, or half.
  struct Held {
    Value word = nullptr;
    bool is_high = false;
  };
  using Run = std::vector<Held>;

  Run Neighbours(absl::FunctionRef<Value(Expr)> read, Expr first, int64_t count, int64_t phases);
  Values InWords(const Run& run) const;

  Nest& nest_;
  Ir& ir_;
  const hlo::Instruction& weights_;
  const WarpTile& tile_;
  KernelAnalysis no_analysis_;
  Schedule no_schedule_;
  ValueEmitter values_;
};

}  // namespace tensord::compiler
