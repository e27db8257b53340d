#include "backends/cuda/batch_loops.h"

#include <algorithm>
#include <vector>

namespace tensord::backends {
namespace {

struct BatchAxis {
  int64_t size;
  std::array<int64_t, 3> strides;

  bool IsContinuedBy(const BatchAxis& outer) const {
    return std::ranges::equal(strides, outer.strides,
                              [&](int64_t own, int64_t next) { return own * size == next; });
  }
};

}  // namespace

BatchLoops PlanBatchLoops(const GemmStep& step) {
  std::vector<BatchAxis> axes;
  for (size_t i = 0; i < step.batch.size(); ++i) {
    if (step.batch[i] == 1) continue;
    axes.push_back({step.batch[i], {step.a.strides[i], step.b.strides[i], step.out.strides[i]}});
  }
  std::ranges::sort(axes, {}, [](const BatchAxis& axis) { return axis.strides[kGemmOut]; });
  std::vector<BatchAxis> merged;
  for (const BatchAxis& axis : axes) {
    if (!merged.empty() && merged.back().IsContinuedBy(axis)) {
      merged.back().size *= axis.size;
    } else {
      merged.push_back(axis);
    }
  }
  if (merged.empty()) return {};

  const auto largest = std::ranges::max_element(merged, {}, &BatchAxis::size);
  BatchLoops loops{.size = largest->size, .strides = largest->strides};
  merged.erase(largest);
  for (const BatchAxis& axis : merged) {
    loops.loop_sizes.push_back(axis.size);
    for (size_t i = 0; i < axis.strides.size(); ++i)
      loops.loop_strides[i].push_back(axis.strides[i]);
  }
  return loops;
}

}  // namespace tensord::backends
