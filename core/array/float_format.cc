#include "core/array/float_format.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

namespace tensord {
namespace {

using Specials = FloatFormat::Specials;

constexpr double kNotANumber = std::numeric_limits<double>::quiet_NaN();

uint64_t SignBit(const FloatFormat& format) {
  return uint64_t{1} << (format.exponent_bits + format.mantissa_bits);
}

uint64_t LargestFiniteBits(const FloatFormat& format) {
  const uint64_t all_ones = SignBit(format) - 1;
  if (format.specials == Specials::kIeee) return all_ones - (uint64_t{1} << format.mantissa_bits);
  return format.specials == Specials::kNanIsAllOnes ? all_ones - 1 : all_ones;
}

uint64_t NanBits(const FloatFormat& format, uint64_t sign) {
  switch (format.specials) {
    case Specials::kIeee:
      return sign | (LargestFiniteBits(format) + 1) | uint64_t{1} << (format.mantissa_bits - 1);
    case Specials::kNanIsAllOnes:
      return sign | (SignBit(format) - 1);
    case Specials::kNanIsSignBit:
      return SignBit(format);
    case Specials::kNone:
      break;
  }
  return sign ^ SignBit(format);  // The zero of the other sign, as in ml_dtypes.
}

uint64_t OverflowBits(const FloatFormat& format, uint64_t sign) {
  if (format.specials == Specials::kIeee) return sign | (LargestFiniteBits(format) + 1);
  if (format.specials == Specials::kNone) return sign | LargestFiniteBits(format);
  return NanBits(format, sign);
}

// The bits of a positive finite number, as if the exponent field had no upper end.
int64_t RoundedMagnitude(const FloatFormat& format, double magnitude) {
  const int lowest_exponent = (format.mantissa_bits == 0 ? 0 : 1) - format.bias;
  const int exponent = std::max(std::ilogb(magnitude), lowest_exponent);
  // The significand has its leading one, and a carry out of it lands in the exponent.
  const int64_t significand = std::llrint(std::ldexp(magnitude, format.mantissa_bits - exponent));
  const int64_t base = (exponent + format.bias - 1) * (int64_t{1} << format.mantissa_bits);
  return std::max<int64_t>(base + significand, 0);
}

}  // namespace

FloatFormat FormatOf(ElementType type) {
  switch (type) {
      // clang-format off
    case ElementType::kF16:           return {5, 10, 15, Specials::kIeee};
    case ElementType::kBF16:          return {8, 7, 127, Specials::kIeee};
    case ElementType::kF32:           return {8, 23, 127, Specials::kIeee};
    case ElementType::kF4E2M1FN:      return {2, 1, 1, Specials::kNone};
    case ElementType::kF8E3M4:        return {3, 4, 3, Specials::kIeee};
    case ElementType::kF8E4M3:        return {4, 3, 7, Specials::kIeee};
    case ElementType::kF8E4M3FN:      return {4, 3, 7, Specials::kNanIsAllOnes};
    case ElementType::kF8E4M3FNUZ:    return {4, 3, 8, Specials::kNanIsSignBit};
    case ElementType::kF8E4M3B11FNUZ: return {4, 3, 11, Specials::kNanIsSignBit};
    case ElementType::kF8E5M2:        return {5, 2, 15, Specials::kIeee};
    case ElementType::kF8E5M2FNUZ:    return {5, 2, 16, Specials::kNanIsSignBit};
    case ElementType::kF8E8M0FNU:     return {8, 0, 127, Specials::kNanIsAllOnes};
    default:                          return {11, 52, 1023, Specials::kIeee};
      // clang-format on
  }
}

double DecodeFloat(ElementType type, uint64_t bits) {
  if (type == ElementType::kF64) return std::bit_cast<double>(bits);
  if (type == ElementType::kF32) return std::bit_cast<float>(static_cast<uint32_t>(bits));
  const FloatFormat format = FormatOf(type);
  const uint64_t magnitude = bits & (SignBit(format) - 1);
  const uint64_t largest = LargestFiniteBits(format);
  if (format.mantissa_bits == 0) {
    return magnitude > largest ? kNotANumber
                               : std::ldexp(1.0, static_cast<int>(magnitude) - format.bias);
  }
  const double sign = (bits & SignBit(format)) != 0 ? -1 : 1;
  if (magnitude > largest) {
    const bool infinite = format.specials == Specials::kIeee && magnitude == largest + 1;
    return std::copysign(infinite ? std::numeric_limits<double>::infinity() : kNotANumber, sign);
  }
  if (format.specials == Specials::kNanIsSignBit && sign < 0 && magnitude == 0) return -kNotANumber;
  const int field = std::max(static_cast<int>(magnitude >> format.mantissa_bits), 1);
  const uint64_t significand =
      magnitude - (static_cast<uint64_t>(field - 1) << format.mantissa_bits);
  return sign *
         std::ldexp(static_cast<double>(significand), field - format.bias - format.mantissa_bits);
}

uint64_t EncodeFloat(ElementType type, double value) {
  if (type == ElementType::kF64) return std::bit_cast<uint64_t>(value);
  if (type == ElementType::kF32) return std::bit_cast<uint32_t>(static_cast<float>(value));
  const FloatFormat format = FormatOf(type);
  if (format.mantissa_bits == 0 && !(value > 0)) return NanBits(format, 0);
  const uint64_t sign = std::signbit(value) ? SignBit(format) : 0;
  if (std::isnan(value)) return NanBits(format, sign);
  if (std::isinf(value)) return OverflowBits(format, sign);
  const uint64_t magnitude = value == 0 ? 0 : RoundedMagnitude(format, std::abs(value));
  if (magnitude > LargestFiniteBits(format)) return OverflowBits(format, sign);
  if (magnitude == 0 && format.specials == Specials::kNanIsSignBit) return 0;
  return sign | magnitude;
}

ElementType RealPartType(ElementType type) {
  if (type == ElementType::kC64) return ElementType::kF32;
  return type == ElementType::kC128 ? ElementType::kF64 : type;
}

ElementType UnsignedType(int bits) {
  if (bits == 8) return ElementType::kU8;
  if (bits == 16) return ElementType::kU16;
  return bits == 32 ? ElementType::kU32 : ElementType::kU64;
}

ElementType SignedType(int bits) {
  if (bits == 8) return ElementType::kS8;
  if (bits == 16) return ElementType::kS16;
  return bits == 32 ? ElementType::kS32 : ElementType::kS64;
}

}  // namespace tensord
