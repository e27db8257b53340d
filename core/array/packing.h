// On a device, elements of four bits share a byte, the first in its low half. On the wire and in a
// Literal each has a byte of its own.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "tensord/shape.h"

namespace tensord {

inline bool IsPacked(const Shape& array) {
  return BitWidth(array.element_type()) == 4 && array.element_count() > 1;
}

// What a tensor takes of a device's memory.
inline int64_t DeviceBytes(const Shape& array) {
  return IsPacked(array) ? (array.element_count() + 1) / 2 : array.byte_size();
}

// These start at element `first` of `packed`. Packing keeps the other half of a byte at either end.
void PackElements(std::span<const std::byte> elements, std::byte* packed, int64_t first);
void UnpackElements(const std::byte* packed, int64_t first, std::span<std::byte> elements);

}  // namespace tensord
