// How each kernel of a `weights-product` is cut into tiles.
#pragma once

#include <cstdint>
#include <span>

#include "compiler/schedule/weight_layout.h"
#include "core/plan/target.h"

namespace tensord::compiler {

using WeightsKernel = hlo::WeightsProductSpec::Kernel;

inline constexpr int64_t kWeightsDepthMultiple = 32;
// A warp of the thin kernel takes 32 rows at a time. Further rows are further tasks, which find the
// weights in the cache.
inline constexpr int64_t kThinRowTile = 32;
// The wide kernel takes so many bytes of each row in a step.
inline constexpr int64_t kWideSliceBytes = 128;
inline constexpr int kWideStages = 4;  // Slices of the rows in shared memory.
inline constexpr int64_t kWideWarps = 8;

// What a GPU's warp does in one step.
struct WarpTile {
  WeightLayout layout;
  int64_t rows = 8;
  int64_t channels = 16;
  // A thread's neighbouring weights along the depth. Four threads share a channel.
  int64_t run = 8;
  int64_t runs = 1;  // Of each thread.

  int64_t depth() const { return 4 * run * runs; }
};

// `depth` is that of one split.
WarpTile WarpTileFor(WeightsKernel kernel, const hlo::Instruction& weights, int64_t rows,
                     int64_t depth, const Target& target);
// Of one split.
int64_t BlockCount(WeightsKernel kernel, const hlo::Instruction& weights, int64_t rows,
                   const Target& target);
// Into how many ranges the depth is cut, so that the products together fill the GPU.
int64_t SplitCount(WeightsKernel kernel, std::span<hlo::Instruction* const> weights, int64_t rows,
                   const Target& target);

// The weights that a CPU computes at once, in each phase. `type` is that of the rows.
int CpuWeightLanes(ElementType type, int64_t depth, int64_t phases, const Target& target);

// A sum may take its terms in any order, so the rows come in the one in which a kernel has its
// weights. Each block of the depth is reshaped to `dims`, and transposed. No phases at all
// mean that the rows stay as they are.
struct RowOrder {
  Dims dims;
  Dims permutation;
};
RowOrder RowOrderFor(const hlo::WeightsProductSpec& spec, ElementType type, int64_t depth,
                     const Target& target);

}  // namespace tensord::compiler
