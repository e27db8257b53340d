#include "backends/cpu/fourier.h"

#ifdef TENSORD_WITH_DUCC

#include <algorithm>
#include <atomic>
#include <cmath>

#include "backends/cpu/compute_pool.h"
#include "backends/ducc/lines.h"
#include "backends/runtime/arithmetic.h"
#include "backends/runtime/routine_operation.h"

namespace tensord::backends {
namespace {

constexpr int64_t kLinesTogether = 16;  // They fill ducc's vectors, and whole lines of the cache.
constexpr int64_t kLongestLineOfSeveral = 1 << 16;
constexpr double kFourierFlopsPerNanosecond = 10;

class FourierOperation final : public RoutineOperation {
 public:
  FourierOperation(const RoutineStep& step, int threads)
      : RoutineOperation(step), threads_(threads) {
    const Dims& lengths = routine().lengths;
    const int64_t longest = std::ranges::max(lengths);
    const int64_t lines = routine().batch * (Product(lengths) / longest);
    const int64_t busy = std::min<int64_t>(threads, lines);
    // ducc takes that many short lines at once, and a long one alone.
    const int64_t together = longest <= kLongestLineOfSeveral ? kLinesTogether : 1;
    const double nanoseconds = FlopsOfItem(routine()) / kFourierFlopsPerNanosecond;
    set_partition({routine().batch, nanoseconds / static_cast<double>(busy),
                   lengths.size() == 1 ? busy * together : 1});
    // ducc allocates by itself, for tables and for each thread's lines. This charges for that.
    set_workspace_bytes(longest * ByteWidth(routine().type) * (4 + 4 * busy * together));
    if (is_long()) set_placement(Placement::kAside);
  }

  absl::Status Run(const Bindings& bindings, Stream /*stream*/, int64_t part) override {
    const RoutineAddresses arrays = AddressesOf(bindings, partition().begin(part));
    const int64_t items = partition().end(part) - partition().begin(part);
    const int64_t last = std::ssize(routine().lengths) - 1;
    // The last axis takes the numbers from one array to the other, and the rest are done in place.
    const bool ends_in_reals = routine().kind == Routine::Kind::kRealFft && routine().inverse;
    std::byte* spectrum = arrays[ends_in_reals ? 0 : 1];
    bool succeeded = ends_in_reals || Transform(items, last, arrays[0], arrays[1]);
    for (int64_t axis = last - 1; axis >= 0; --axis) {
      succeeded = succeeded && Transform(items, axis, spectrum, spectrum);
    }
    if (ends_in_reals) succeeded = succeeded && Transform(items, last, arrays[0], arrays[1]);
    if (succeeded) return absl::OkStatus();
    return absl::ResourceExhaustedError("the daemon ran out of host memory in a Fourier transform");
  }

 private:
  bool Transform(int64_t items, int64_t axis, const std::byte* in, std::byte* out) const {
    const bool is_real = routine().kind == Routine::Kind::kRealFft;
    Dims dims = routine().lengths;
    if (is_real) dims.back() = dims.back() / 2 + 1;
    const FourierLines all = {.is_double = routine().type == ElementType::kC128,
                              .is_real = is_real && axis + 1 == std::ssize(dims),
                              .inverse = routine().inverse,
                              .outer = items * Product({dims.begin(), dims.begin() + axis}),
                              .length = routine().lengths[axis],
                              .inner = Product({dims.begin() + axis + 1, dims.end()}),
                              .in = in,
                              .out = out};
    const bool cuts_inner = all.inner / kLinesTogether > all.outer;
    const int64_t size = cuts_inner ? all.inner : all.outer;
    const int64_t granule = std::min(kLinesTogether, DivideRoundingUp(size, threads_));
    const auto points =
        static_cast<double>(granule * (cuts_inner ? all.outer : all.inner) * all.length);
    std::atomic<bool> succeeded = true;
    ParallelFor(0, DivideRoundingUp(size, granule),
                points * 5 * std::log2(2 * all.length) / kFourierFlopsPerNanosecond,
                [&](int64_t begin, int64_t end) {
                  if (!TensordTransformLines(all, cuts_inner, begin * granule,
                                             std::min(end * granule, size))) {
                    succeeded = false;
                  }
                });
    return succeeded;
  }

  const int threads_;
};

}  // namespace

bool HasFourierLibrary() {
#ifdef __x86_64__
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
#else
  return true;
#endif
}

MaybeOperation PrepareCpuFourier(const RoutineStep& step, int threads) {
  if (!HasFourierLibrary()) return nullptr;
  return std::make_shared<FourierOperation>(step, threads);
}

}  // namespace tensord::backends

#else

namespace tensord::backends {

bool HasFourierLibrary() { return false; }
MaybeOperation PrepareCpuFourier(const RoutineStep& /*step*/, int /*threads*/) { return nullptr; }

}  // namespace tensord::backends

#endif
