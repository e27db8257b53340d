// The ops that compute new arrays from arrays.
#pragma once

#include <absl/status/status.h>

#include "hlo/interpreter/array.h"
#include "hlo/interpreter/evaluator.h"
#include "hlo/ir/module.h"

namespace tensord::hlo::interpreter {

// `out` has the result's leaves, filled with zeros. At least one of them has an element.
struct Step {
  Evaluator& evaluator;
  const Instruction& op;
  const Arrays& in;
  const Arrays& out;
};

using Kernel = absl::Status(const Step& step);

// movement.cc
Kernel Reindex, Reshape, Bitcast, BitcastConvert, Iota, Pad, Concatenate, DynamicSlice,
    DynamicUpdateSlice;
// indexing.cc
Kernel Gather, Scatter;
// reductions.cc
Kernel Elementwise, Map, Reduce, ReduceWindow, SelectAndScatter, BatchNorm;
// sorting.cc
Kernel Sort, SortKeys, TopK;
// products.cc
Kernel Dot, Convolution;
// linear_algebra.cc
Kernel Cholesky, TriangularSolve, Fft;
// random.cc
Kernel Rng, RngBitGenerator;

// Where the window at one place meets an array's elements, as opposed to padding and holes.
struct Taps {
  Dims in_array;
  Dims in_window;
};
Taps TapsAt(const Dims& place, const Window& window, const StridedView& array,
            const Dims& window_strides);

}  // namespace tensord::hlo::interpreter
