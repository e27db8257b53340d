// Small arithmetic on sizes and lists of axes.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <numeric>

#include "tensord/shape.h"

namespace tensord::compiler {

inline int64_t CeilDivide(int64_t a, int64_t b) { return (a + b - 1) / b; }
inline int64_t RoundUp(int64_t a, int64_t multiple) { return CeilDivide(a, multiple) * multiple; }

template <typename Range>
int64_t Product(const Range& sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies<>());
}

inline bool Contains(const Dims& axes, int64_t axis) {
  return std::ranges::find(axes, axis) != axes.end();
}

// first, first + 1, ...: `count` axes.
inline Dims Sequence(int64_t count, int64_t first = 0) {
  Dims axes(count);
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

template <typename... Rest>
Dims Join(Dims first, const Rest&... rest) {
  (first.insert(first.end(), rest.begin(), rest.end()), ...);
  return first;
}

// values[axes[0]], values[axes[1]], ...
inline Dims Pick(const Dims& values, const Dims& axes) {
  Dims picked;
  for (const int64_t axis : axes) picked.push_back(values[axis]);
  return picked;
}

// The axes below `rank` that are not in `axes`, ascending.
inline Dims Complement(const Dims& axes, int64_t rank) {
  Dims rest = Sequence(rank);
  std::erase_if(rest, [&](int64_t axis) { return Contains(axes, axis); });
  return rest;
}

inline Dims Inverse(const Dims& permutation) {
  Dims inverse(permutation.size());
  for (size_t i = 0; i < permutation.size(); ++i) inverse[permutation[i]] = static_cast<int64_t>(i);
  return inverse;
}

inline Dims WithoutOnes(Dims sizes) {
  std::erase(sizes, 1);
  return sizes;
}

// The axes whose size is not 1.
inline Dims RealAxes(const Dims& sizes) {
  Dims axes = Sequence(std::ssize(sizes));
  std::erase_if(axes, [&](int64_t axis) { return sizes[axis] == 1; });
  return axes;
}

}  // namespace tensord::compiler
