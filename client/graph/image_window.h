// The window that a convolution or a pooling moves over [batch, height, width, channels].
#pragma once

#include <array>
#include <cstdint>

#include "client/graph/record.h"
#include "hlo/ir/attributes.h"
#include "tensord/layers.h"

namespace tensord::graph {

struct WindowAxis {
  int64_t span() const { return (size - 1) * dilation + 1; }
  hlo::WindowDimension Forward() const;
  // Takes the gradient of `outputs` results to that of `inputs` elements.
  hlo::WindowDimension Transposed(int64_t inputs, int64_t outputs) const;

  int64_t size = 1;
  int64_t stride = 1;
  int64_t padding = 0;
  int64_t dilation = 1;
};

struct ImageWindow {
  ImageWindow(Size2d size, Size2d stride, Size2d padding, Size2d dilation);
  // Reads what Params wrote.
  explicit ImageWindow(const Node& node);

  Ints Params() const;
  // Checks the window, and gives the image's sizes with the result's height and width.
  Dims ResultDims(Check& check, Dims image) const;

  std::array<WindowAxis, 2> axes;
};

}  // namespace tensord::graph
