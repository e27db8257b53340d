// The index of a safetensors file: a 64-bit length, a JSON header of that length, then the data.
#pragma once

#include <absl/status/statusor.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "tensord/shape.h"

namespace tensord::server {

inline constexpr size_t kSafetensorsPrefixBytes = 8;

struct SafetensorsEntry {
  std::string key;
  Shape shape;
  int64_t offset = 0;  // From the start of the file.
};

// The length of the header that follows the prefix.
absl::StatusOr<int64_t> SafetensorsHeaderBytes(
    std::span<const std::byte, kSafetensorsPrefixBytes> prefix, int64_t file_bytes);

// Every entry has a valid shape, and lies inside the file.
absl::StatusOr<std::vector<SafetensorsEntry>> ParseSafetensorsHeader(const std::string& header,
                                                                     int64_t file_bytes);

}  // namespace tensord::server
