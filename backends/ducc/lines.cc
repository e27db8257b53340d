#include "backends/ducc/lines.h"

#include <ducc0/fft/fft.h>
#include <ducc0/fft/fftnd_impl.h>

#include <complex>
#include <functional>
#include <new>

// NOLINTBEGIN(bugprone-suspicious-include): ducc is meant to be compiled into its user.
#include <ducc0/infra/mav.cc>
#include <ducc0/infra/threading.cc>
// NOLINTEND(bugprone-suspicious-include)

namespace ducc0::detail_threading {

// ducc gets no threads of its own.
thread_pool* get_active_pool() {
  class NoHelpers final : public thread_pool {
    size_t nthreads() const override { return 0; }
    size_t adjust_nthreads(size_t /*wanted*/) const override { return 1; }
    void submit(std::function<void()> work) override { work(); }
  };
  static NoHelpers pool;
  return &pool;
}

thread_pool* set_active_pool(thread_pool* /*new_pool*/) { return get_active_pool(); }

}  // namespace ducc0::detail_threading

namespace tensord::backends {
namespace {

template <typename Real>
void TransformLines(const FourierLines& lines, bool cuts_inner, int64_t begin, int64_t end) {
  using Complex = std::complex<Real>;
  const auto view = [&]<typename T>(const T* /*type*/, const std::byte* array, int64_t length) {
    const auto count = static_cast<size_t>(end - begin);
    T* first = reinterpret_cast<T*>(const_cast<std::byte*>(array));
    return ducc0::vfmav<T>(
        first + (cuts_inner ? begin : begin * length * lines.inner),
        {cuts_inner ? static_cast<size_t>(lines.outer) : count, static_cast<size_t>(length),
         cuts_inner ? count : static_cast<size_t>(lines.inner)},
        {length * lines.inner, lines.inner, 1});
  };
  const Real* reals = nullptr;
  const Complex* pairs = nullptr;
  const int64_t half = lines.length / 2 + 1;
  if (!lines.is_real) {
    ducc0::c2c<Real>(view(pairs, lines.in, lines.length), view(pairs, lines.out, lines.length), {1},
                     !lines.inverse, 1);
  } else if (lines.inverse) {
    ducc0::c2r<Real>(view(pairs, lines.in, half), view(reals, lines.out, lines.length), size_t{1},
                     false, 1);
  } else {
    ducc0::r2c<Real>(view(reals, lines.in, lines.length), view(pairs, lines.out, half), size_t{1},
                     true, 1);
  }
}

}  // namespace

bool TensordTransformLines(const FourierLines& lines, bool cuts_inner, int64_t begin, int64_t end) {
  try {
    (lines.is_double ? TransformLines<double> : TransformLines<float>)(lines, cuts_inner, begin,
                                                                       end);
    return true;
  } catch (const std::bad_alloc&) {
    return false;
  }
}

}  // namespace tensord::backends
