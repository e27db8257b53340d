// Numbers of bytes as a person writes them: "512MiB", "2GB", "4096".
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace tensord {

// From one byte to 2^60.
std::optional<int64_t> ParseSize(const std::string& text);
// Empty for zero.
std::string FormatSize(int64_t size);

}  // namespace tensord
