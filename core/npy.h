// NumPy's .npy files.
#pragma once

#include <absl/status/statusor.h>

#include <cstddef>
#include <optional>
#include <span>
#include <string>

#include "tensord/shape.h"

namespace tensord {

struct NpyArray {
  Shape shape;                       // Column-major if the file is in Fortran order.
  std::span<const std::byte> bytes;  // Inside the file.
};

// Reads versions 1 to 3, and is safe on any bytes. Big-endian elements are swapped in place.
// NumPy saves the types that it lacks, such as bf16, as untyped bytes: those become `expected`,
// if that is such a type and has their size.
absl::StatusOr<NpyArray> ParseNpy(std::span<std::byte> file,
                                  std::optional<ElementType> expected = std::nullopt);

// What precedes the array's row-major bytes in a file.
std::string NpyHeader(const Shape& shape);

}  // namespace tensord
