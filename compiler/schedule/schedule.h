// How a kernel's loops are cut into vectors, tiles, threads and tasks. This and the math calls are
// all that differs between targets.
#pragma once

#include <cstdint>

#include "compiler/fusion/analysis.h"
#include "core/plan/target.h"

namespace tensord::compiler {

struct Schedule {
  int lanes = 1;  // Elements of the last loop that are computed at once.

  // Another loop of which several iterations are computed at once.
  int tile_axis = -1;
  int tile = 1;
  // As separate vectors that share each reduction's loop, rather than as more lanes.
  bool jammed = false;

  int64_t chunk = 1;  // CPU: blocks of the innermost loop in one task.
  int unroll = 1;     // Of a column reduction's loop.

  int block_threads = 1;       // GPU.
  bool square_blocks = false;  // GPU: a block spans the tile's loop as well as the last.
  int row_threads = 1;         // GPU: the threads that share a row; a power of two.
};

Schedule ChooseSchedule(const KernelAnalysis& kernel, const Target& target);

// The last axis whose length is not one, or else the first. A reduction is unrolled along it.
int64_t MinorAxis(const Dims& dims);

// The threads of a GPU's block that sorts rows of this length, or tiles of them.
int SortThreads(int64_t length);
inline constexpr int kKeysPerThread = 8;

// The lanes of a CPU's matrix product. Its right operand is best stored in panels this wide.
int ContractionLanes(const Target& target, int element_bytes);

// Whether a scatter's updates may be applied in any order by plain loads and stores, or on a GPU by
// atomic ones. If not, each task scans all of them and applies those in its part of the operand.
bool IsParallelScatter(const hlo::Instruction& scatter, const Target& target);
// With smaller windows, finding one costs more than applying it, so a second such task gains
// nothing.
inline constexpr int64_t kMinSharedWindow = 8;

}  // namespace tensord::compiler
