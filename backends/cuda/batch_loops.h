#pragma once

#include <array>
#include <cstdint>

#include "core/plan/plan.h"

namespace tensord::backends {

enum GemmArray : uint8_t { kGemmA, kGemmB, kGemmOut };

// A product's batch, for a library that takes one strided batch dimension in a call. Strides are in
// elements, and indexed by GemmArray.
struct BatchLoops {
  int64_t size = 1;
  std::array<int64_t, 3> strides = {};
  // The other dimensions, which take a call for each index.
  Dims loop_sizes;
  std::array<Dims, 3> loop_strides;
};

// Merges dimensions that follow each other in all three arrays, and batches the largest.
BatchLoops PlanBatchLoops(const GemmStep& step);

}  // namespace tensord::backends
