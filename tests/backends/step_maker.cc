#include "tests/backends/step_maker.h"

#include <cmath>

#include "backends/runtime/arithmetic.h"

namespace tensord::backends {
namespace {

constexpr int kTheResult = -1;

Slice WholeBuffer(int index, int64_t elements, ElementType type, int64_t skipped = 0) {
  return {index == kTheResult ? Slice::Space::kResult : Slice::Space::kParameter,
          std::max(index, 0), skipped * ByteWidth(type), elements * ByteWidth(type)};
}

StridedSlice Matrices(int index, const GemmCase& sizes, int64_t rows, int64_t columns,
                      bool transposed, ElementType type) {
  const int64_t leading = (transposed ? rows : columns) + sizes.gap;
  Dims strides = transposed ? Dims{1, leading} : Dims{leading, 1};
  int64_t extent = leading * (transposed ? columns : rows);
  for (size_t axis = sizes.batch.size(); axis-- > 0;) {
    strides.insert(strides.begin(), extent);
    extent = extent * sizes.batch[axis] + sizes.gap;
  }
  return {WholeBuffer(index, extent, type, sizes.gap), strides};
}

}  // namespace

GemmStep MakeStep(const GemmCase& sizes, ElementType type) {
  GemmStep step{.input_type = type,
                .output_type = type,
                .batch = sizes.batch,
                .m = sizes.m,
                .n = sizes.n,
                .k = sizes.k,
                .a = Matrices(0, sizes, sizes.m, sizes.k, sizes.transpose_a, type),
                .b = Matrices(1, sizes, sizes.k, sizes.n, sizes.transpose_b, type),
                .out = Matrices(kTheResult, sizes, sizes.m, sizes.n, false, type),
                .activation = sizes.extras.activation};
  if (sizes.extras.bias) step.bias = WholeBuffer(2, sizes.n, type, sizes.gap);
  if (sizes.extras.addend) step.addend = Matrices(3, sizes, sizes.m, sizes.n, false, type).slice;
  return step;
}

ConvolutionStep MakeStep(const ConvolutionCase& sizes, ElementType type) {
  const size_t rank = sizes.input_size.size();
  ConvolutionStep step{.type = type,
                       .batch = sizes.batch,
                       .input_features = sizes.input_features,
                       .output_features = sizes.output_features,
                       .groups = sizes.groups,
                       .input_size = sizes.input_size,
                       .filter_size = Dims(rank, sizes.filter),
                       .strides = Dims(rank, sizes.stride),
                       .dilations = Dims(rank, sizes.dilation),
                       .padding_low = Dims(rank, sizes.padding_low),
                       .padding_high = Dims(rank, sizes.padding_high),
                       .activation = sizes.extras.activation};
  const int64_t window = (sizes.filter - 1) * sizes.dilation + 1;
  for (const int64_t size : sizes.input_size) {
    step.output_size.push_back(
        (size + sizes.padding_low + sizes.padding_high - window) / sizes.stride + 1);
  }
  const int64_t outputs = step.batch * Product(step.output_size) * step.output_features;
  const int64_t patch = Product(step.filter_size) * step.input_features / step.groups;
  step.input = WholeBuffer(0, step.batch * Product(step.input_size) * step.input_features, type);
  step.filter = WholeBuffer(1, patch * step.output_features, type);
  step.out = WholeBuffer(kTheResult, outputs, type);
  if (sizes.extras.bias) step.bias = WholeBuffer(2, step.output_features, type);
  if (sizes.extras.addend) step.addend = WholeBuffer(3, outputs, type);
  return step;
}

AttentionStep MakeStep(const AttentionCase& sizes, ElementType type) {
  const auto array = [&](int index, int64_t positions, int64_t depth) {
    const int64_t item = positions * sizes.heads * depth;
    return StridedSlice{WholeBuffer(index, sizes.batch * item, type),
                        {item, depth, sizes.heads * depth, 1}};
  };
  return {.type = type,
          .batch = sizes.batch,
          .heads = sizes.heads,
          .queries = sizes.queries,
          .keys = sizes.keys,
          .depth = sizes.depth,
          .value_depth = sizes.value_depth,
          .query = array(0, sizes.queries, sizes.depth),
          .key = array(1, sizes.keys, sizes.depth),
          .value = array(2, sizes.keys, sizes.value_depth),
          .out = array(kTheResult, sizes.queries, sizes.value_depth),
          .scale = 4 / std::sqrt(static_cast<double>(sizes.depth)),
          .causal = sizes.causal};
}

}  // namespace tensord::backends
