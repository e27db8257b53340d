#pragma once

#include <cstdint>
#include <span>

namespace tensord::backends {

constexpr int64_t DivideRoundingUp(int64_t value, int64_t divisor) {
  return value / divisor + (value % divisor != 0 ? 1 : 0);
}

constexpr int64_t RoundUp(int64_t value, int64_t multiple) {
  return DivideRoundingUp(value, multiple) * multiple;
}

constexpr int64_t Product(std::span<const int64_t> sizes) {
  int64_t product = 1;
  for (const int64_t size : sizes) product *= size;
  return product;
}

// Where the element with this row-major index lies. `strides` may go on beyond `sizes`.
constexpr int64_t OffsetOf(int64_t index, std::span<const int64_t> sizes,
                           std::span<const int64_t> strides) {
  int64_t offset = 0;
  for (size_t axis = sizes.size(); axis-- > 0;) {
    offset += index % sizes[axis] * strides[axis];
    index /= sizes[axis];
  }
  return offset;
}

}  // namespace tensord::backends
