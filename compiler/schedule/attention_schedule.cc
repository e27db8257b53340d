#include "compiler/schedule/attention_schedule.h"

#include <algorithm>

#include "compiler/index/dims.h"
#include "compiler/schedule/schedule.h"
#include "compiler/schedule/shared_tile.h"

namespace tensord::compiler {
namespace {

constexpr int64_t kMaxDepth = 256;  // Of one tensor-core instruction, and of a CPU's stack.
constexpr int64_t kMinKeys = 32;
constexpr int64_t kMaxTiles = int64_t{1} << 24;  // The table counts them in an s32.
constexpr int64_t kMaxRegisters = 255;
constexpr int64_t kOtherRegisters = 30;  // For addresses, statistics and the like.
constexpr int64_t kSharedBytesForFurtherValues = 3 << 10;

bool FitsSharedMemory(const AttentionSizes& sizes, const hlo::AttentionSpec& spec,
                      const Target& target) {
  int64_t bytes = kSharedBytesForFurtherValues;
  for (int i = 0; i < 2; ++i) {
    const int64_t rows = 2 * spec.streamed_tile + (i < spec.products ? spec.held_tile : 0);
    bytes += SharedTileBytes(rows, sizes.depths[i], sizes.element_bytes);
  }
  return bytes <= target.shared_bytes;
}

// Splits the streamed tiles so that there are about `wanted` tasks.
void ChooseSplits(const AttentionSizes& sizes, int64_t wanted, hlo::AttentionSpec& spec) {
  const int64_t tasks = sizes.batch * CeilDivide(sizes.held, spec.held_tile);
  const int64_t tiles = CeilDivide(sizes.streamed, spec.streamed_tile);
  const int64_t tiles_per_split =
      std::max<int64_t>(CeilDivide(tiles, std::max<int64_t>(wanted / tasks, 1)), 2);
  spec.splits = CeilDivide(tiles, tiles_per_split);
}

void ScheduleForGpu(const AttentionSizes& sizes, const Target& target, hlo::AttentionSpec& spec) {
  // A gradient needs so many registers that only small blocks share a multiprocessor. While one of
  // those computes weights, the other has the tensor cores.
  spec.held_tile = sizes.held > 64 && spec.softmax ? 128 : 64;
  spec.streamed_tile = 64;
  const auto fits = [&] { return FitsSharedMemory(sizes, spec, target); };
  if (!fits()) spec.held_tile = 64;
  if (!fits() || AttentionRegisters(sizes, spec) > kMaxRegisters) spec.streamed_tile = 32;
  if (!spec.softmax) return;

  // With few queries the kernel waits for memory, and needs more blocks to keep loads in flight.
  ChooseSplits(sizes, int64_t{target.compute_units} * (sizes.held <= 64 ? 8 : 1), spec);
}

}  // namespace

absl::Status CheckAttentionSizes(const AttentionSizes& sizes, bool has_gradient,
                                 const Target& target) {
  const bool lacks_lanes = has_gradient || sizes.depths[0] % 8 != 0;
  if (sizes.streamed < kMinKeys ||
      (!target.is_gpu() && sizes.held < kMinQueriesForLanes && lacks_lanes)) {
    return absl::NotFoundError("");
  }
  if (std::ranges::max(sizes.depths) > kMaxDepth) {
    return absl::FailedPreconditionError("its heads are deeper than 256");
  }
  if (std::max(sizes.held, sizes.streamed) > kMaxTiles) {
    return absl::FailedPreconditionError("it has more than 2^24 queries or keys");
  }
  if (!target.is_gpu()) return {};
  if (target.compute_capability() < 80) {
    return absl::FailedPreconditionError("the kernel needs an NVIDIA GPU from Ampere on");
  }
  const hlo::AttentionSpec smallest = {
      .products = has_gradient ? 2 : 1, .held_tile = 64, .streamed_tile = 32};
  if (FitsSharedMemory(sizes, smallest, target)) return {};
  return absl::FailedPreconditionError("its heads are too deep for this GPU's shared memory");
}

int64_t DepthMultiple(const Target& target) { return target.is_gpu() ? 8 : 1; }

bool HasRoomForTwoSums(int64_t depth, int64_t value_depth, const Target& target) {
  return !target.is_gpu() || depth + value_depth <= 320;
}

void ScheduleAttention(const AttentionSizes& sizes, const Target& target,
                       hlo::AttentionSpec& spec) {
  if (target.is_gpu()) return ScheduleForGpu(sizes, target, spec);
  spec.streamed_tile = 64;
  if (spec.softmax && sizes.held < kMinQueriesForLanes) {
    spec.held_tile = sizes.held;
    return ChooseSplits(sizes, target.compute_units, spec);
  }
  const int64_t register_lanes = target.vector_bytes / 4;
  const int64_t widest = std::max(ContractionLanes(target, 4), 32);
  spec.held_tile = sizes.held <= widest / 2 ? std::max(widest / 2, register_lanes) : widest;
}

int64_t AttentionRegisters(const AttentionSizes& sizes, const hlo::AttentionSpec& spec) {
  int64_t registers = kOtherRegisters + spec.products * spec.streamed_tile / 2;
  for (const int64_t array : spec.weighed) registers += RoundUp(sizes.depths[array], 16) / 2;
  return registers;
}

}  // namespace tensord::compiler
