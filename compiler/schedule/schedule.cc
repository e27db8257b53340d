#include "compiler/schedule/schedule.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "compiler/cost/cost_model.h"
#include "compiler/fusion/site.h"
#include "compiler/index/dims.h"
#include "compiler/index/op_facts.h"

namespace tensord::compiler {
namespace {

constexpr int kGpuAccessBytes = 16;
constexpr int kGpuBlockThreads = 256;
constexpr int kGpuMaxRowThreads = 1024;
constexpr int kGpuVectorsPerThread = 4;
constexpr int kGpuThreadsPerUnit = 512;  // Fewer leave a multiprocessor waiting for memory.
constexpr int64_t kGpuMaxUnrolledTaps = 7;
constexpr int64_t kCpuTransposedTiles = 128;
constexpr double kCpuTaskNanoseconds = 10'000;

int FloorPowerOfTwo(int64_t n) {
  return static_cast<int>(
      std::bit_floor(static_cast<uint64_t>(std::clamp<int64_t>(n, 1, 1 << 30))));
}

int CeilPowerOfTwo(int64_t n) { return FloorPowerOfTwo(2 * n - 1); }

bool MustBeScalar(const KernelAnalysis& kernel, const Target& target) {
  return kernel.dims.empty() ? kernel.row_rank < 0 : ScattersSingleElements(kernel, target);
}

int64_t ReductionLength(const KernelAnalysis& kernel) {
  int64_t length = 1;
  for (const hlo::Instruction* reduce : kernel.column_reduces) {
    length = std::max(length, Product(ReducedDims(*reduce)));
  }
  return length;
}

void TileForCpu(const KernelAnalysis& kernel, const Target& target, Schedule& schedule) {
  const int bytes = std::max(kernel.widest_value_bytes, 4);
  const int register_lanes = target.vector_bytes / bytes;
  const int64_t last = kernel.dims.back();
  if (kernel.reuse_axis >= 0) {
    // Six rows of accumulators, one row of the right operand and a broadcast fill the registers.
    const int64_t rows = kernel.dims[kernel.reuse_axis];
    schedule.lanes = ContractionLanes(target, bytes);
    schedule.tile_axis = kernel.reuse_axis;
    schedule.tile = rows % 6 != 0 && rows % 4 == 0 && rows <= 20 ? 4 : 6;
    schedule.jammed = true;
    schedule.unroll = 2;
    schedule.chunk = CachedOperandBytes(target) / (ReductionLength(kernel) * bytes * schedule.tile);
    schedule.chunk = std::clamp<int64_t>(schedule.chunk, 4, 64);
  } else if (kernel.transposed_axis >= 0 && kernel.column_reduces.empty()) {
    // Square tiles, along few enough rows of the input for the prefetchers to follow.
    schedule.lanes = std::min(register_lanes, 8);
    schedule.tile_axis = kernel.transposed_axis;
    schedule.tile = std::min(schedule.lanes, FloorPowerOfTwo(kernel.dims[kernel.transposed_axis]));
    schedule.chunk = kCpuTransposedTiles;
  } else if (last <= register_lanes / 2 && kernel.dims.size() > 1 &&
             !UpdatesInPlace(*kernel.hero)) {
    schedule.tile_axis = static_cast<int>(kernel.dims.size()) - 2;
    schedule.tile = register_lanes;
  }
}

Schedule ScheduleForCpu(const KernelAnalysis& kernel, const Target& target) {
  Schedule schedule;
  // Several registers hide the latency of an accumulator, but multiply the code to compile.
  const bool reduces = kernel.row_rank >= 0 || !kernel.column_reduces.empty();
  const int registers = (kernel.body_size <= 24 ? 2 : 1) * (reduces ? 2 : 1);
  schedule.lanes = registers * target.vector_bytes / std::max(kernel.widest_value_bytes, 4);
  if (MustBeScalar(kernel, target)) schedule.lanes = 1;
  if (kernel.row_rank >= 0 || kernel.dims.empty()) return schedule;

  const double block_nanoseconds = EstimateNanoseconds(kernel, target) * schedule.lanes /
                                   static_cast<double>(Product(kernel.dims));
  schedule.chunk = static_cast<int64_t>(std::max(kCpuTaskNanoseconds / block_nanoseconds, 1.0));
  if (schedule.lanes > 1) TileForCpu(kernel, target, schedule);
  return schedule;
}

void ShareRows(const KernelAnalysis& kernel, const Target& target, Schedule& schedule) {
  const int64_t rows = Product(Dims(kernel.dims.begin(), kernel.dims.begin() + kernel.row_rank));
  const int64_t vectors =
      kernel.longest_row / std::gcd<int64_t>(kernel.longest_row, schedule.lanes);
  const int64_t to_fill = CeilDivide(int64_t{kGpuThreadsPerUnit} * target.compute_units, rows);
  // A row that is passed over again should fit in registers. Otherwise fewer threads shuffle less.
  const int per_thread = kGpuVectorsPerThread * (kernel.row_passes > 1 ? 1 : 8);
  const int64_t coalesced = std::min<int64_t>(vectors / 2, target.warp_size);
  const int wanted =
      CeilPowerOfTwo(std::max<int64_t>({CeilDivide(vectors, per_thread), to_fill, coalesced}));
  schedule.row_threads = std::min({wanted, CeilPowerOfTwo(vectors), kGpuMaxRowThreads});
  // Rows that span warps meet at barriers, so each has a block to itself.
  schedule.block_threads = schedule.row_threads;
  if (schedule.row_threads <= target.warp_size) {
    schedule.block_threads *= std::min(128 / schedule.row_threads, FloorPowerOfTwo(rows));
  }
}

Schedule ScheduleForGpu(const KernelAnalysis& kernel, const Target& target) {
  Schedule schedule{.unroll = 4, .block_threads = kGpuBlockThreads};
  if (MustBeScalar(kernel, target)) return schedule;
  schedule.lanes = std::min(kGpuAccessBytes / kernel.widest_access_bytes, 8);
  if (kernel.row_rank >= 0) {
    ShareRows(kernel, target, schedule);
    return schedule;
  }

  // A small kernel needs threads more than it needs wide accesses.
  const int64_t per_thread = Product(kernel.dims) / (kGpuBlockThreads * target.compute_units);
  schedule.lanes = std::min(schedule.lanes, FloorPowerOfTwo(per_thread));
  if (kernel.dims.size() > 1) {
    schedule.lanes = static_cast<int>(std::gcd<int64_t>(kernel.dims.back(), schedule.lanes));
  }
  const int spare = FloorPowerOfTwo(per_thread / schedule.lanes);
  if (kernel.reuse_axis >= 0) {
    schedule.tile_axis = kernel.reuse_axis;
    const int64_t rows = kernel.dims[kernel.reuse_axis];
    const int most = IsContraction(*kernel.column_reduces[0]) ? 8 : 4;
    schedule.tile = std::min(rows <= kGpuMaxUnrolledTaps ? static_cast<int>(rows) : most, spare);
    schedule.jammed = true;
    schedule.square_blocks = kernel.dims.back() / schedule.lanes > kGpuBlockThreads / 4;
    // Neighbours in the tile meet the same elements of a window, if all its taps are in one pass.
    const Dims reduced = ReducedDims(*kernel.column_reduces[0]);
    const int64_t taps = reduced[MinorAxis(reduced)];
    if (taps <= kGpuMaxUnrolledTaps) schedule.unroll = static_cast<int>(taps);
  } else if (kernel.transposed_axis >= 0) {
    schedule.tile_axis = kernel.transposed_axis;
    schedule.square_blocks = true;
    const int tile = std::min(kGpuAccessBytes / kernel.widest_access_bytes, spare);
    const int aligned = static_cast<int>(std::gcd<int64_t>(kernel.dims[schedule.tile_axis], tile));
    schedule.tile =
        std::min(schedule.lanes == 1 ? std::min(tile, 4) : aligned, kernel.body_size > 16 ? 2 : 8);
  } else if (kernel.dims.size() > 1 && kernel.column_reduces.empty() &&
             !UpdatesInPlace(*kernel.hero)) {
    // Rows of odd length allow only narrow accesses, so a thread needs several in flight.
    const int rows = kGpuAccessBytes / kernel.widest_access_bytes / schedule.lanes;
    schedule.tile = std::min({rows, spare, 4, FloorPowerOfTwo(kernel.dims.end()[-2] / 4)});
    schedule.jammed = schedule.tile > 1;
    if (schedule.jammed) schedule.tile_axis = static_cast<int>(kernel.dims.size()) - 2;
  }
  return schedule;
}

Schedule ScheduleSweep(const KernelAnalysis& kernel, const Target& target) {
  const hlo::Instruction& sweep = *kernel.sweep;
  if (sweep.opcode == hlo::Opcode::kSortKeys)
    return {.block_threads = SortThreads(sweep.dims().back())};
  const Dims dims = SweptDims(sweep, Product(kernel.dims));
  if (!target.is_gpu()) {
    const int lanes = target.vector_bytes / std::max(kernel.widest_value_bytes, 4);
    return {.lanes = dims[2] == 1 ? lanes : 2 * lanes};
  }
  const int lanes = std::min(kGpuAccessBytes / kernel.widest_access_bytes, 8);
  Schedule schedule = {
      .lanes = static_cast<int>(std::gcd<int64_t>(dims[dims[2] == 1 ? 1 : 2], lanes)),
      .block_threads = 128,
      .row_threads = target.warp_size};
  schedule.unroll = schedule.lanes == 1 ? 8 : 4;
  return schedule;
}

}  // namespace

int64_t MinorAxis(const Dims& dims) {
  int64_t axis = std::ssize(dims) - 1;
  while (axis > 0 && dims[axis] == 1) --axis;
  return axis;
}

int SortThreads(int64_t length) {
  return std::clamp(CeilPowerOfTwo(length), 256, 1 << kSortTileBits) / kKeysPerThread;
}

Schedule ChooseSchedule(const KernelAnalysis& kernel, const Target& target) {
  if (kernel.sweep != nullptr) return ScheduleSweep(kernel, target);
  return target.is_gpu() ? ScheduleForGpu(kernel, target) : ScheduleForCpu(kernel, target);
}

int ContractionLanes(const Target& target, int element_bytes) {
  const int registers = target.vector_bytes >= 64 ? 4 : 2;
  return registers * target.vector_bytes / std::max(element_bytes, 4);
}

bool IsParallelScatter(const hlo::Instruction& scatter, const Target& target) {
  return scatter.get<hlo::Indexing>().unique_indices ||
         (target.is_gpu() && DestinationCount(scatter) == 1);
}

}  // namespace tensord::compiler
