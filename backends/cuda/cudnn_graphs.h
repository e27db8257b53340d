// Convolution and attention as cuDNN's operation graphs.
#pragma once

#include <optional>
#include <vector>

#include "backends/cuda/cudnn_descriptor.h"
#include "core/plan/plan.h"

namespace tensord::backends {

// Tensor i, counted from 1, is array i of SlicesOf(step). The scalars follow the arrays.
struct CudnnGraph {
  std::vector<CudnnDescriptor> operations;
  std::vector<float> scalars;
  int64_t output_bytes = 0;
};

// Absent for a step that cuDNN is known not to take.
std::optional<CudnnGraph> DescribeToCudnn(const CudnnApi& api, const ConvolutionStep& step);
std::optional<CudnnGraph> DescribeToCudnn(const CudnnApi& api, const AttentionStep& step);

}  // namespace tensord::backends
