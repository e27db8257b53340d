#include "backends/cpu/compute_pool.h"

#include <omp.h>

#include <algorithm>
#include <array>
#include <atomic>

#include "backends/runtime/arithmetic.h"

namespace tensord::backends {
namespace {

// Starting and joining a team costs a few microseconds.
constexpr double kLeastParallelNanoseconds = 8000;
constexpr double kLeastChunkNanoseconds = 2000;
constexpr int64_t kChunksPerShare = 16;
constexpr int kMostShares = 64;

#if defined(__x86_64__)
constexpr uint64_t kFlushSubnormals = 0x8040;  // MXCSR's FTZ and DAZ.
uint64_t FloatMode() { return __builtin_ia32_stmxcsr(); }
void SetFloatMode(uint64_t mode) { __builtin_ia32_ldmxcsr(mode); }
#elif defined(__aarch64__)
constexpr uint64_t kFlushSubnormals = 1 << 24;  // FPCR's FZ.
uint64_t FloatMode() {
  uint64_t mode = 0;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
void SetFloatMode(uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
#endif

// Returns the mode that was in force.
uint64_t FlushSubnormals() {
  const uint64_t mode = FloatMode();
  if ((mode & kFlushSubnormals) != kFlushSubnormals) SetFloatMode(mode | kFlushSubnormals);
  return mode;
}

struct alignas(64) Share {
  int64_t next;  // Taken atomically.
  int64_t end;
};

void Drain(Share& share, int64_t chunk, absl::FunctionRef<void(int64_t, int64_t)> body) {
  const std::atomic_ref next(share.next);
  while (next.load(std::memory_order_relaxed) < share.end) {
    const int64_t first = next.fetch_add(chunk, std::memory_order_relaxed);
    if (first < share.end) body(first, std::min(first + chunk, share.end));
  }
}

}  // namespace

ComputeScope::ComputeScope(int threads)
    : outer_threads_(omp_get_max_threads()), outer_float_mode_(FlushSubnormals()) {
  omp_set_num_threads(threads);
}

ComputeScope::~ComputeScope() {
  omp_set_num_threads(outer_threads_);
  SetFloatMode(outer_float_mode_);
}

// Each thread starts on a share of its own, so that it meets the data that the last step left in
// its cache, and then helps with the others, so that a slow core holds nobody up. The team always
// has one size: libgomp ends the threads that a smaller team leaves out.
void ParallelFor(int64_t begin, int64_t end, double item_nanoseconds,
                 absl::FunctionRef<void(int64_t, int64_t)> body) {
  const int64_t count = end - begin;
  const bool is_short = static_cast<double>(count) * item_nanoseconds < kLeastParallelNanoseconds;
  if (count == 1 || is_short || omp_get_max_threads() == 1 || omp_in_parallel() != 0) {
    body(begin, end);
    return;
  }
  const int share_count = std::min(omp_get_max_threads(), kMostShares);
  const int64_t share_size = DivideRoundingUp(count, share_count);
  const int64_t chunk = std::max(DivideRoundingUp(share_size, kChunksPerShare),
                                 static_cast<int64_t>(kLeastChunkNanoseconds / item_nanoseconds));
  std::array<Share, kMostShares> shares;
  for (int i = 0; i < share_count; ++i) {
    shares[i].next = begin + i * share_size;
    shares[i].end = std::min(shares[i].next + share_size, end);
  }
#pragma omp parallel
  {
    FlushSubnormals();
    const int own = omp_get_thread_num();
    for (int i = 0; i < share_count; ++i) Drain(shares[(own + i) % share_count], chunk, body);
  }
}

absl::Status ParallelOperation::Run(const Bindings& bindings, Stream /*stream*/, int64_t part) {
  ParallelFor(partition().begin(part), partition().end(part), item_nanoseconds_,
              [&](int64_t begin, int64_t end) { RunItems(bindings, begin, end); });
  return absl::OkStatus();
}

void ParallelOperation::set_items(int64_t count, double item_nanoseconds, int threads) {
  item_nanoseconds_ = item_nanoseconds;
  set_partition(Partition(count, item_nanoseconds / threads, threads));
}

}  // namespace tensord::backends
