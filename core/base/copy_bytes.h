#pragma once

#include <cstddef>
#include <cstring>
#include <span>

namespace tensord {

// GCC 12's std::ranges::copy moves constant bytes one at a time. Unlike memcpy, this allows an
// empty span with no address.
inline void CopyBytes(std::span<const std::byte> bytes, std::byte* out) {
  if (!bytes.empty()) std::memcpy(out, bytes.data(), bytes.size());
}

}  // namespace tensord
