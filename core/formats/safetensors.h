// The index of a safetensors file: a 64-bit length, a JSON header of that length, then the data.
#pragma once

#include <absl/status/statusor.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "tensord/shape.h"

namespace tensord {

struct SafetensorsEntry {
  std::string key;
  Shape shape;
  int64_t offset = 0;  // From the start of the file.
};

// Fills `out` from an offset of a file, or fails if the file ends before that.
using ReadAt = std::function<absl::Status(int64_t offset, std::span<std::byte> out)>;

// Safe on any bytes. The entries are in the file's order; each has a valid shape, and bytes of its
// own inside the file.
absl::StatusOr<std::vector<SafetensorsEntry>> ReadSafetensorsIndex(int64_t file_bytes,
                                                                   const ReadAt& read);

// What precedes these tensors' row-major bytes, in this order, in a file. Ignores their offsets.
absl::StatusOr<std::string> SafetensorsHeader(std::span<const SafetensorsEntry> entries);

}  // namespace tensord
