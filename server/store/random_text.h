#pragma once

#include <absl/strings/str_format.h>

#include <random>
#include <string>

namespace tensord::server {

// Good for a secret. `bits` is a multiple of 32.
inline std::string RandomHex(int bits) {
  std::random_device random("/dev/urandom");
  std::string hex;
  for (int i = 0; i < bits; i += 32) absl::StrAppendFormat(&hex, "%08x", random());
  return hex;
}

}  // namespace tensord::server
