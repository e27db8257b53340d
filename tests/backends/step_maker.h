// Library steps in which each array is a buffer of its own: the inputs are parameters 0, 1, 2 and
// 3 in the order of the step's fields, and the output is result 0.
#pragma once

#include <cstdint>

#include "core/plan/plan.h"

namespace tensord::backends {

struct Extras {
  bool bias = false;
  bool addend = false;
  Activation activation = Activation::kNone;
};

struct GemmCase {
  int64_t m;
  int64_t n;
  int64_t k;
  Extras extras;
  bool transpose_a = false;
  bool transpose_b = false;
  Dims batch;
  int64_t gap = 0;  // Unused elements before each array, and after each row and each batch axis.
};

struct ConvolutionCase {
  int64_t batch;
  int64_t input_features;
  int64_t output_features;
  Dims input_size;
  int64_t filter = 3;
  int64_t stride = 1;
  int64_t padding_low = 1;
  int64_t padding_high = 1;
  Extras extras;
  int64_t groups = 1;
  int64_t dilation = 1;
};

struct AttentionCase {
  int64_t batch;
  int64_t heads;
  int64_t queries;
  int64_t keys;
  int64_t depth;
  int64_t value_depth;
  bool causal;
};

GemmStep MakeStep(const GemmCase& sizes, ElementType type);
ConvolutionStep MakeStep(const ConvolutionCase& sizes, ElementType type);
// The arrays lie as [batch, position, head, depth].
AttentionStep MakeStep(const AttentionCase& sizes, ElementType type);

}  // namespace tensord::backends
