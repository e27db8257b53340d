// Gather and scatter.
#include <algorithm>
#include <vector>

#include "hlo/interpreter/kernels.h"
#include "hlo/verify/shape_inference.h"

namespace tensord::hlo::interpreter {
namespace {

enum class OutOfBounds : uint8_t { kClamp, kDrop };

// Pairs each element of `windows`, which is gather's result or scatter's updates, with its element
// of the operand.
void ForEachPair(const Indexing& spec, const Array& operand, const Array& indices,
                 const Array& windows, OutOfBounds policy,
                 absl::FunctionRef<void(int64_t in_operand, int64_t in_windows)> visit) {
  if (windows.size() == 0) return;
  const Dims window_axes =
      OtherDimensions(operand.rank(), spec.collapsed_dims, spec.operand_batching_dims);
  StridedView slice = operand.view();
  slice.dims.assign(operand.rank(), 1);
  for (size_t i = 0; i < window_axes.size(); ++i)
    slice.dims[window_axes[i]] = windows.dims()[spec.window_dims[i]];
  const Dims within_slice = Offsets(slice);
  const Dims within_window = Offsets(windows.view(spec.window_dims));
  const Dims window_starts =
      Offsets(windows.view(OtherDimensions(windows.rank(), spec.window_dims)));

  StridedView vectors = indices.view();
  int64_t component_stride = 0;
  if (spec.index_vector_dim < indices.rank()) {
    vectors.dims[spec.index_vector_dim] = 1;
    component_stride = vectors.strides[spec.index_vector_dim];
  }
  const Dims vector_starts = Offsets(vectors);

  ForEachIndex(vectors.dims, [&](const Dims& index, int64_t window) {
    int64_t base = 0;
    for (size_t i = 0; i < spec.operand_batching_dims.size(); ++i) {
      base += index[spec.indices_batching_dims[i]] * slice.strides[spec.operand_batching_dims[i]];
    }
    for (int64_t i = 0; i < std::ssize(spec.index_map); ++i) {
      const int64_t axis = spec.index_map[i];
      const int64_t wanted = IndexValue(indices[vector_starts[window] + i * component_stride]);
      const int64_t start = std::clamp<int64_t>(wanted, 0, operand.dims()[axis] - slice.dims[axis]);
      if (start != wanted && policy == OutOfBounds::kDrop) return;
      base += start * slice.strides[axis];
    }
    for (size_t i = 0; i < within_slice.size(); ++i) {
      visit(base + within_slice[i], window_starts[window] + within_window[i]);
    }
  });
}

}  // namespace

absl::Status Gather(const Step& step) {
  ForEachPair(step.op.get<Indexing>(), step.in[0], step.in[1], step.out[0], OutOfBounds::kClamp,
              [&](int64_t from, int64_t to) { step.out[0].Set(to, step.in[0][from]); });
  return absl::OkStatus();
}

absl::Status Scatter(const Step& step) {
  const size_t count = step.out.size();
  for (size_t i = 0; i < count; ++i) step.out[i].CopyFrom(step.in[i]);
  ScalarFunction combine(step.evaluator, *step.op.called[0]);
  std::vector<Scalar> arguments(2 * count);
  const auto update = [&](int64_t to, int64_t from) {
    for (size_t i = 0; i < count; ++i) {
      arguments[i] = step.out[i][to];
      arguments[count + i] = step.in[count + 1 + i][from];
    }
    const std::vector<Scalar>& results = combine(arguments);
    for (size_t i = 0; i < count; ++i) step.out[i].Set(to, results[i]);
  };
  ForEachPair(step.op.get<Indexing>(), step.in[0], step.in[count], step.in[count + 1],
              OutOfBounds::kDrop, update);
  return combine.status();
}

}  // namespace tensord::hlo::interpreter
