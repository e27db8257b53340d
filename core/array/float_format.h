// The bit formats of the floating-point types.
#pragma once

#include <cstdint>

#include "tensord/element_type.h"

namespace tensord {

struct FloatFormat {
  enum class Specials {
    kIeee,          // The top exponent holds infinities and NaNs.
    kNanIsAllOnes,  // No infinities; overflow gives NaN.
    kNanIsSignBit,  // No infinities and no -0; overflow gives NaN.
    kNone,          // Overflow saturates.
  };

  int exponent_bits;
  int mantissa_bits;  // Zero only for f8e8m0fnu, which also has no sign, zero or subnormals.
  int bias;
  Specials specials;
};

// Requires IsFloat(type).
FloatFormat FormatOf(ElementType type);

double DecodeFloat(ElementType type, uint64_t bits);
// Rounds to nearest, ties to even.
uint64_t EncodeFloat(ElementType type, double value);

// f32 for c64, f64 for c128, and any other type itself.
ElementType RealPartType(ElementType type);
// Requires a width of 8, 16, 32 or 64.
ElementType UnsignedType(int bits);
ElementType SignedType(int bits);

}  // namespace tensord
