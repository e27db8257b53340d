// The one function through which the daemon uses ducc.
#pragma once

#include <cstddef>
#include <cstdint>

namespace tensord::backends {

// Unscaled transforms along the middle axis of [outer, length, inner]. In a real one, that axis has
// length / 2 + 1 complex numbers on the other side.
struct FourierLines {
  bool is_double = false;
  bool is_real = false;
  bool inverse = false;
  int64_t outer = 1;
  int64_t length = 1;
  int64_t inner = 1;
  const std::byte* in = nullptr;
  std::byte* out = nullptr;
};

// Does those in a range of the inner axis, or else of the outer one, on the caller's thread. False
// if memory runs out.
extern "C" bool TensordTransformLines(const FourierLines& lines, bool cuts_inner, int64_t begin,
                                      int64_t end);

}  // namespace tensord::backends
