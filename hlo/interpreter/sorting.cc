// Sort and its kin. All are stable.
#include <algorithm>
#include <utility>
#include <vector>

#include "hlo/interpreter/elementwise.h"
#include "hlo/interpreter/kernels.h"
#include "hlo/verify/shape_inference.h"

namespace tensord::hlo::interpreter {
namespace {

// A merge sort, which unlike the library's sorts is safe with a `less` that is not an order.
Dims StablySorted(Dims items, absl::FunctionRef<bool(int64_t, int64_t)> less) {
  const int64_t size = std::ssize(items);
  Dims merged(size);
  for (int64_t width = 1; width < size; width *= 2) {
    for (int64_t first = 0; first < size; first += 2 * width) {
      const int64_t* middle = items.data() + std::min(first + width, size);
      const int64_t* end = items.data() + std::min(first + 2 * width, size);
      const int64_t* begin = items.data() + first;
      std::merge(begin, middle, middle, end, merged.data() + first, less);
    }
    std::swap(items, merged);
  }
  return items;
}

// The offsets of the elements of each row along `axis`.
void ForEachRow(const Array& array, int64_t axis, absl::FunctionRef<void(const Dims&)> visit) {
  StridedView row = array.view({axis});
  for (const int64_t start : Offsets(array.view(OtherDimensions(array.rank(), {axis})))) {
    row.offset = start;
    visit(Offsets(row));
  }
}

void SortRows(const Step& step, int64_t axis, absl::FunctionRef<bool(int64_t, int64_t)> less) {
  ForEachRow(step.in[0], axis, [&](const Dims& row) {
    const Dims sorted = StablySorted(row, less);
    for (size_t k = 0; k < step.in.size(); ++k) {
      for (size_t i = 0; i < row.size(); ++i) step.out[k].Set(row[i], step.in[k][sorted[i]]);
    }
  });
}

}  // namespace

absl::Status Sort(const Step& step) {
  ScalarFunction less(step.evaluator, *step.op.called[0]);
  std::vector<Scalar> pairs(2 * step.in.size());
  SortRows(step, step.op.get<SortSpec>().dimension, [&](int64_t a, int64_t b) {
    for (size_t k = 0; k < step.in.size(); ++k) {
      pairs[2 * k] = step.in[k][a];
      pairs[2 * k + 1] = step.in[k][b];
    }
    return less(pairs)[0].bits() != 0;
  });
  return less.status();
}

absl::Status SortKeys(const Step& step) {
  const Array& keys = step.in[0];
  SortRows(step, keys.rank() - 1,
           [&](int64_t a, int64_t b) { return keys[a].bits() >> 32 < keys[b].bits() >> 32; });
  return absl::OkStatus();
}

absl::Status TopK(const Step& step) {
  const auto& spec = step.op.get<TopKSpec>();
  const Array& in = step.in[0];
  int64_t target = 0;
  ForEachRow(in, in.rank() - 1, [&](const Dims& row) {
    const Dims sorted = StablySorted(row, [&](int64_t a, int64_t b) {
      return spec.largest ? OrderKey(in[a]) > OrderKey(in[b]) : OrderKey(in[a]) < OrderKey(in[b]);
    });
    for (int64_t i = 0; i < spec.k; ++i, ++target) {
      step.out[0].Set(target, in[sorted[i]]);
      step.out[1].Set(target, Scalar::FromBits(ElementType::kS32, sorted[i] - row[0]));
    }
  });
  return absl::OkStatus();
}

}  // namespace tensord::hlo::interpreter
