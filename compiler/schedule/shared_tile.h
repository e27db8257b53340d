// The size of a matrix in a GPU's shared memory. It is stored in blocks whose rows have 128 bytes.
#pragma once

#include <cstdint>

#include "compiler/index/dims.h"

namespace tensord::compiler {

inline constexpr int64_t kSharedRowBytes = 128;

inline int64_t SharedTileBytes(int64_t rows, int64_t columns, int element_bytes) {
  return rows * RoundUp(columns * element_bytes, kSharedRowBytes);
}

}  // namespace tensord::compiler
