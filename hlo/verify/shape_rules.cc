#include "hlo/verify/shape_rules.h"

#include <algorithm>
#include <utility>

namespace tensord::hlo::rules {

Shape TupleUnlessSingle(std::vector<Shape> shapes) {
  return shapes.size() == 1 ? std::move(shapes[0]) : Shape::Tuple(std::move(shapes));
}

Dims Concatenated(Dims first, const Dims& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

absl::Status CheckStatedArray(const Instruction& op) {
  TD_REQUIRE(op.shape.is_array(), "expected an array as the stated shape, got %s",
             Excerpt(op.shape));
  return absl::OkStatus();
}

absl::Status CheckOperand(const Instruction& op, int64_t index, const Shape& expected) {
  const Shape& actual = op.operand(index)->shape;
  TD_REQUIRE(EqualIgnoringLayout(actual, expected), "operand %d: expected %s, got %s", index,
             Excerpt(expected), Excerpt(actual));
  return absl::OkStatus();
}

absl::Status CheckAxis(const char* what, int64_t axis, int64_t rank) {
  TD_REQUIRE(axis >= 0 && axis < rank, "%s: dimension %d is out of range for rank %d", what, axis,
             rank);
  return absl::OkStatus();
}

absl::Status CheckAxes(const char* what, const Dims& axes, int64_t rank) {
  std::vector<char> seen(rank);
  for (const int64_t axis : axes) {
    TD_RETURN_IF_ERROR(CheckAxis(what, axis, rank));
    TD_REQUIRE(std::exchange(seen[axis], 1) == 0, "%s: dimension %d is repeated", what, axis);
  }
  return absl::OkStatus();
}

absl::Status CheckCount(const char* what, size_t count, int64_t expected) {
  TD_REQUIRE(std::cmp_equal(count, expected), "%s: expected %d, got %d", what, expected, count);
  return absl::OkStatus();
}

absl::Status CheckFitsInside(const char* what, const Dims& sizes, const Shape& shape) {
  const auto fits = [](int64_t size, int64_t bound) { return size >= 0 && size <= bound; };
  TD_REQUIRE(std::ranges::equal(sizes, shape.dims(), fits), "%s %s do not fit inside %s", what,
             Excerpt(sizes), Excerpt(shape));
  return absl::OkStatus();
}

absl::Status CheckDistance(const char* what, int64_t distance, int64_t lowest, const Shape& shape,
                           int64_t axis) {
  TD_REQUIRE(distance >= lowest, "%s of dimension %d: expected at least %d, got %d", what, axis,
             lowest, distance);
  int64_t largest = kMaxExtent;
  for (int64_t other = 0; other < shape.rank(); ++other) {
    if (other != axis) largest /= std::max<int64_t>(shape.dim(other), 1);
  }
  TD_REQUIRE(distance >= -largest && distance <= largest,
             "%s %d of dimension %d is too large for %s", what, distance, axis, Excerpt(shape));
  return absl::OkStatus();
}

absl::Status CheckSignature(const Computation& callee, const std::vector<Shape>& parameters,
                            const Shape& result) {
  TD_REQUIRE(callee.parameters.size() == parameters.size(),
             "parameters of computation '%s': expected %d, got %d", Excerpt(callee.name),
             parameters.size(), callee.parameters.size());
  for (size_t i = 0; i < parameters.size(); ++i) {
    TD_REQUIRE(EqualIgnoringLayout(callee.parameters[i]->shape, parameters[i]),
               "parameter %d of computation '%s': expected %s, got %s", i, Excerpt(callee.name),
               Excerpt(parameters[i]), Excerpt(callee.parameters[i]->shape));
  }
  TD_REQUIRE(EqualIgnoringLayout(callee.root->shape, result),
             "result of computation '%s': expected %s, got %s", Excerpt(callee.name),
             Excerpt(result), Excerpt(callee.root->shape));
  return absl::OkStatus();
}

absl::Status CheckCombiner(const Computation& callee, std::span<Instruction* const> arrays) {
  std::vector<Shape> scalars;
  for (const Instruction* array : arrays) scalars.push_back(ScalarShape(array->type()));
  std::vector<Shape> parameters = scalars;
  parameters.insert(parameters.end(), scalars.begin(), scalars.end());
  return CheckSignature(callee, parameters, TupleUnlessSingle(std::move(scalars)));
}

absl::StatusOr<Dims> PaddedDims(const Shape& shape, const Padding& padding) {
  for (const Dims* amounts : {&padding.low, &padding.high, &padding.interior}) {
    TD_RETURN_IF_ERROR(CheckCount("padded dimensions", amounts->size(), shape.rank()));
  }
  Dims padded(shape.rank());
  Dims uncut(shape.rank());
  for (int64_t axis = 0; axis < shape.rank(); ++axis) {
    const int64_t low = padding.low[axis];
    const int64_t high = padding.high[axis];
    const int64_t interior = padding.interior[axis];
    TD_RETURN_IF_ERROR(CheckDistance("low padding", low, -kMaxExtent, shape, axis));
    TD_RETURN_IF_ERROR(CheckDistance("high padding", high, -kMaxExtent, shape, axis));
    TD_RETURN_IF_ERROR(CheckDistance("interior padding", interior, 0, shape, axis));
    const int64_t gaps = std::max<int64_t>(shape.dim(axis) - 1, 0);
    TD_REQUIRE(gaps == 0 || interior <= kMaxExtent / gaps,
               "interior padding %d of dimension %d is too large for %s", interior, axis,
               Excerpt(shape));
    const int64_t dilated = shape.dim(axis) + gaps * interior;
    padded[axis] = low + dilated + high;
    uncut[axis] = std::max<int64_t>(low, 0) + dilated + std::max<int64_t>(high, 0);
  }
  TD_REQUIRE(Shape(shape.element_type(), std::move(uncut)).Validate().ok(),
             "padding makes %s larger than 2^60 bytes", Excerpt(shape));
  return padded;
}

absl::StatusOr<Dims> WindowCounts(const Shape& shape, const Window& window) {
  TD_RETURN_IF_ERROR(CheckCount("window dimensions", window.dims.size(), shape.rank()));
  Padding padding;
  Dims extents;
  for (int64_t axis = 0; axis < shape.rank(); ++axis) {
    const WindowDimension& w = window.dims[axis];
    TD_RETURN_IF_ERROR(CheckDistance("window size", w.size, 1, shape, axis));
    TD_RETURN_IF_ERROR(CheckDistance("window stride", w.stride, 1, shape, axis));
    TD_RETURN_IF_ERROR(CheckDistance("lhs_dilate", w.base_dilation, 1, shape, axis));
    TD_RETURN_IF_ERROR(CheckDistance("rhs_dilate", w.window_dilation, 1, shape, axis));
    TD_REQUIRE(w.size - 1 <= kMaxExtent / w.window_dilation,
               "rhs_dilate %d of dimension %d is too large for the window size %d",
               w.window_dilation, axis, w.size);
    extents.push_back((w.size - 1) * w.window_dilation + 1);
    padding.low.push_back(w.padding_low);
    padding.high.push_back(w.padding_high);
    padding.interior.push_back(w.base_dilation - 1);
  }
  TD_REQUIRE(Shape(shape.element_type(), extents).Validate().ok(),
             "a window that spans %s is larger than 2^60 bytes", Excerpt(extents));
  TD_ASSIGN_OR_RETURN(Dims counts, PaddedDims(shape, padding));
  for (int64_t axis = 0; axis < shape.rank(); ++axis) {
    counts[axis] = WindowCount(shape.dim(axis), window.dims[axis]);
  }
  return counts;
}

}  // namespace tensord::hlo::rules
