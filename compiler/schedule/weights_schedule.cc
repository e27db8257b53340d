#include "compiler/schedule/weights_schedule.h"

#include <algorithm>
#include <numeric>

#include "compiler/index/dims.h"

namespace tensord::compiler {
namespace {

using hlo::Instruction;

constexpr int64_t kMaxSplits = 8;  // Their sum is left to the next kernel.

// Each thread has eight loads of 16 bytes under way, where it can. With many rows, a wide tile
// makes up for the loads of those.
void ChooseThinTile(const Instruction& weights, int64_t rows, int64_t depth, const Target& target,
                    WarpTile& tile) {
  const int64_t bits = tile.layout.bits;
  tile.rows = std::min(RoundUp(rows, 8), kThinRowTile);
  tile.channels = 64;
  tile.run = bits > 4 || !tile.layout.along_depth || rows > 8 ? 16 : 32;
  if (bits > 8 || weights.type() == ElementType::kF32) tile.run = 8;
  if (tile.layout.along_depth && rows <= 8) {
    tile.channels = weights.dims()[0] >= int64_t{48} * target.compute_units ? 32 : 16;
    tile.runs = 64 / tile.channels;
  }
  while (depth % tile.depth() != 0) (tile.runs > 1 ? tile.runs : tile.run) /= 2;
}

// A thread has registers for 128 sums. More rows spread the cost of a weight, and more channels
// make longer loads where those are neighbours.
void ChooseWideTile(const Instruction& weights, int64_t rows, const Target& target,
                    WarpTile& tile) {
  const int64_t by_memory = target.shared_bytes / (kWideStages * kWideSliceBytes) / 32 * 32;
  const int64_t most = std::min<int64_t>(tile.layout.along_depth ? 256 : 128, by_memory);
  tile.rows = RoundUp(CeilDivide(rows, CeilDivide(rows, most)), 32);
  tile.channels = tile.layout.along_depth ? 16 : 32;
  tile.runs = 2;
  tile.run = kWideSliceBytes / ByteWidth(weights.type()) / 4 / tile.runs;
}

}  // namespace

WarpTile WarpTileFor(WeightsKernel kernel, const Instruction& weights, int64_t rows, int64_t depth,
                     const Target& target) {
  WarpTile tile = {.layout = LayoutOfWeights(weights)};
  if (!tile.layout.along_depth && weights.dims()[0] % 8 != 0) tile.layout = {};
  kernel == WeightsKernel::kThin ? ChooseThinTile(weights, rows, depth, target, tile)
                                 : ChooseWideTile(weights, rows, target, tile);
  return tile;
}

int64_t BlockCount(WeightsKernel kernel, const Instruction& weights, int64_t rows,
                   const Target& target) {
  const WarpTile tile = WarpTileFor(kernel, weights, rows, weights.dims()[1], target);
  const int64_t channels = tile.channels * (kernel == WeightsKernel::kWide ? kWideWarps : 1);
  return CeilDivide(weights.dims()[0], channels) * CeilDivide(rows, tile.rows);
}

int64_t SplitCount(WeightsKernel kernel, std::span<Instruction* const> weights, int64_t rows,
                   const Target& target) {
  if (!target.is_gpu()) return 1;
  const int64_t depth = weights[0]->dims()[1];
  int64_t blocks = 0;
  int64_t steps = depth;
  for (const Instruction* matrix : weights) {
    blocks += BlockCount(kernel, *matrix, rows, target);
    steps = std::min(steps, depth / WarpTileFor(kernel, *matrix, rows, depth, target).depth());
  }
  constexpr int64_t kMinStepsPerSplit = 4;
  int64_t splits = 1;
  for (int64_t more = 2; more <= kMaxSplits && steps / more >= kMinStepsPerSplit; ++more) {
    // A thin block that takes several steps needs another beside it, to cover the waits between
    // them. A wide one has its multiprocessor to itself.
    const double wanted = (steps / splits > 8 ? 1.9 : 0.9) * target.compute_units;
    if (kernel == WeightsKernel::kThin ? static_cast<double>(blocks * splits) >= wanted
                                       : blocks * more > target.compute_units) {
      break;
    }
    if (steps % more == 0) splits = more;
  }
  return splits;
}

int CpuWeightLanes(ElementType type, int64_t depth, int64_t phases, const Target& target) {
  return static_cast<int>(std::gcd(target.vector_bytes / ByteWidth(type), depth / phases));
}

RowOrder RowOrderFor(const hlo::WeightsProductSpec& spec, ElementType type, int64_t depth,
                     const Target& target) {
  if (spec.kernel == WeightsKernel::kThin || spec.phases == 0) return {};
  if (spec.kernel != WeightsKernel::kWide) {
    return {{CpuWeightLanes(type, depth, spec.phases, target), spec.phases}, {1, 0}};
  }
  // Each of four threads has two runs of four words, one phase after another. The tensor cores
  // take one word of each thread in turn.
  return {{4, 2, 4 / spec.phases, 4 / ByteWidth(type), spec.phases}, {1, 4, 2, 0, 3}};
}

}  // namespace tensord::compiler
