#pragma once

#include <cstdint>

namespace tensord {

// The function that a library applies to each result of a product.
enum class Activation : uint8_t { kNone, kRelu, kGeluTanh };

}  // namespace tensord
