// Where each element of an array lies in a block of memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "tensord/shape.h"

namespace tensord {

// Element (i, j, ...) is at offset + i * strides[0] + j * strides[1] + ..., all in elements.
// Strides may be zero or negative.
struct StridedView {
  Dims dims;
  Dims strides;
  int64_t offset = 0;

  // The view of a dense array in its own layout.
  static StridedView Of(const Shape& shape);

  int64_t element_count() const;
  // Dense and row-major.
  bool is_contiguous() const;
  // Fails unless the ranks agree and every element lies within `capacity` elements.
  Status Validate(int64_t capacity) const;
};

// Packs the view's elements [first, first + count), counted in row-major order, into `out`.
// The view must be valid for the memory at `base`.
void GatherElements(const StridedView& view, int element_bytes, const std::byte* base,
                    int64_t first, int64_t count, std::byte* out);

}  // namespace tensord
