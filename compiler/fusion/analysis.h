// What a fused computation reads and writes in which loop. It does not depend on the target.
#pragma once

#include <cstdint>
#include <vector>

#include "hlo/ir/module.h"

namespace tensord::compiler {

struct KernelOutput {
  enum class Place : uint8_t {
    kElement,  // In the innermost of the kernel's loops.
    kRow,      // Once for each row.
    kReduce,   // In the loop of `reduce`, which has as many elements.
  };

  const hlo::Instruction* value = nullptr;
  Place place = Place::kElement;
  const hlo::Instruction* reduce = nullptr;
};

struct KernelAnalysis {
  const hlo::Instruction* hero = nullptr;
  std::vector<KernelOutput> outputs;
  const hlo::Instruction* sweep = nullptr;  // A scan or sort, whose loops replace `dims`.
  // The kernel's loops: no ones, and neighbours merged where no access tells them apart.
  Dims dims;
  // How many of them count rows, in a kernel that reduces along rows; else -1.
  int row_rank = -1;
  int64_t longest_row = 0;
  int row_passes = 0;  // Loops over a row.

  // A loop other than the last along which a large input is contiguous; else -1.
  int transposed_axis = -1;
  // A loop other than the last whose iterations share what a reduction loads; else -1.
  int reuse_axis = -1;
  std::vector<const hlo::Instruction*> column_reduces;
  // Costly values that several loops over a row need, and that are better kept than recomputed.
  std::vector<const hlo::Instruction*> kept_per_row;
  // For each parameter: it is read only where the kElement outputs are written, so that one of them
  // can overwrite it.
  std::vector<bool> read_in_step;

  int widest_access_bytes = 1;  // Of the arrays that the innermost loops move.
  int widest_value_bytes = 1;
  int64_t body_size = 0;  // Ops in the innermost loops.
  double work = 0;        // Simple operations, in all.
  int64_t flops = 0;
  int64_t bytes = 0;
};

KernelAnalysis AnalyzeKernel(const hlo::Computation& fused);

}  // namespace tensord::compiler
