// Names things by their content.
#pragma once

#include <initializer_list>
#include <string>
#include <string_view>

namespace tensord::server {

inline constexpr size_t kDigestLength = 64;

// SHA-256, in hexadecimal. Lists that split the same bytes differently have different digests.
std::string Digest(std::initializer_list<std::string_view> parts);

// What the linker recorded to tell this program from other builds, or empty.
std::string BuildId();

}  // namespace tensord::server
