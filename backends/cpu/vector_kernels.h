// The inner loops of f32 products, convolutions and attention, and of sorts, for the host's
// instruction set.
#pragma once

#include <cstdint>

#include "core/plan/plan.h"

namespace tensord::backends {

// A product's left operand is first gathered into a block of rows, which stays in the L2 cache.
// The padding keeps its rows apart in the L1 cache.
inline constexpr int64_t kBlockDepth = 256;
inline constexpr int64_t kBlockStride = kBlockDepth + 16;

// A matrix in which one of the strides is 1.
struct MatrixView {
  const float* data = nullptr;
  int64_t row_stride = 0;
  int64_t column_stride = 1;

  MatrixView From(int64_t row, int64_t column) const {
    return {data + row * row_stride + column * column_stride, row_stride, column_stride};
  }
};

// out = activation(alpha * value + bias + addend), for rows of `stride` elements.
struct Epilogue {
  float* out = nullptr;
  int64_t stride = 0;
  float alpha = 1;
  const float* bias = nullptr;    // One for each column, or null.
  const float* addend = nullptr;  // Laid out as `out` and perhaps the same, or null.
  Activation activation = Activation::kNone;
};

// The running maximum and sum of a row's softmax.
struct SoftmaxState {
  float maximum;
  float sum;
};

struct VectorKernels {
  // Products are fastest in multiples of these.
  int64_t panel_rows;
  int64_t panel_columns;

  // Copies a matrix into rows of `out_stride` elements.
  void (*gather)(const MatrixView& source, int64_t rows, int64_t columns, float* out,
                 int64_t out_stride);
  // Finishes block[rows, depth] times right[depth, columns]; `depth` is at most kBlockDepth.
  void (*multiply)(const float* block, const MatrixView& right, int64_t rows, int64_t columns,
                   int64_t depth, const Epilogue& epilogue);
  // Finishes values that are already there; they may be in `epilogue.out`.
  void (*finish)(const float* values, int64_t stride, int64_t rows, int64_t columns,
                 const Epilogue& epilogue);
  // Turns the first `visible` scores of a block's row into exp(score - maximum), and the others up
  // to `count` into 0. Returns the factor that brings earlier weights to the new maximum.
  float (*exponentiate)(float* scores, int64_t visible, int64_t count, SoftmaxState& state);
  // Each key's position in the stable ascending order. Both arrays have room for whole vectors.
  void (*rank)(const int32_t* keys, int64_t count, int32_t* ranks);
};

const VectorKernels& HostVectorKernels();

// Only for a host that has these instructions.
const VectorKernels& Avx2VectorKernels();
const VectorKernels& Avx512VectorKernels();

// The same epilogue, for the part of the output that starts at this element.
Epilogue EpilogueFrom(const Epilogue& epilogue, int64_t row, int64_t column);

}  // namespace tensord::backends
