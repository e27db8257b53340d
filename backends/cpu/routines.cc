#include "backends/cpu/routines.h"

#include <algorithm>
#include <utility>

#include "backends/cpu/compute_pool.h"
#include "backends/cpu/fourier.h"
#include "backends/lapack/lapack_call.h"
#include "core/base/status_macros.h"

namespace tensord::backends {
namespace {

class LapackOperation final : public RoutineOperation {
 public:
  LapackOperation(const RoutineStep& step, LapackCall call, int threads)
      : RoutineOperation(step), call_(std::move(call)) {
    // Our threads share a batch of small matrices, and OpenBLAS's share each large one.
    constexpr int64_t kMostElementsForOneThread = 96 * 96;
    const bool is_small = routine().rows * routine().columns <= kMostElementsForOneThread;
    lanes_ = is_small ? std::min<int64_t>(threads, routine().batch) : 1;
    set_partition({routine().batch, call_.nanoseconds() / static_cast<double>(lanes_), lanes_});
    set_workspace_bytes(lanes_ * call_.workspace_bytes());
    constexpr int64_t kLeastSizeForItsThreads = 32;
    if (is_long()) {
      set_placement(Placement::kAside);
    } else if (std::max(routine().rows, routine().columns) >= kLeastSizeForItsThreads) {
      set_placement(Placement::kAsideIfAnyIs);
    }
  }

  absl::Status Run(const Bindings& bindings, Stream /*stream*/, int64_t part) override {
    const int64_t first = partition().begin(part);
    const int64_t count = partition().end(part) - first;
    const auto run_lanes = [&](int64_t begin, int64_t end) {
      std::byte* workspace = bindings.workspace() + begin * call_.workspace_bytes();
      for (int64_t i = count * begin / lanes_; i < count * end / lanes_; ++i) {
        call_.Run(AddressesOf(bindings, first + i), workspace);
      }
    };
    ParallelFor(0, lanes_, partition().part_nanoseconds(), run_lanes);
    return absl::OkStatus();
  }

 private:
  const LapackCall call_;
  int64_t lanes_ = 1;
};

}  // namespace

std::vector<Routine::Kind> CpuRoutines() {
  std::vector<Routine::Kind> kinds = LapackRoutines();
  if (HasFourierLibrary())
    kinds.insert(kinds.end(), {Routine::Kind::kFft, Routine::Kind::kRealFft});
  return kinds;
}

MaybeOperation PrepareCpuRoutine(const RoutineStep& step, int threads) {
  if (step.routine.is_fourier()) return PrepareCpuFourier(step, threads);
  TD_ASSIGN_OR_RETURN(LapackCall call, LapackCall::Prepare(step.routine));
  return std::make_shared<LapackOperation>(step, std::move(call), threads);
}

}  // namespace tensord::backends
