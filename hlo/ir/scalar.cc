#include "hlo/ir/scalar.h"

#include <absl/strings/str_format.h>

#include <bit>
#include <charconv>
#include <cmath>
#include <cstring>
#include <iterator>
#include <limits>

#include "core/array/float_format.h"

namespace tensord::hlo {
namespace {

static_assert(std::endian::native == std::endian::little);

// For rounding a second time, to a narrower type: the dropped bits leave their trace in the last.
double RoundToOdd(uint64_t value) {
  const int dropped = static_cast<int>(std::bit_width(value)) - std::numeric_limits<double>::digits;
  if (dropped <= 0) return static_cast<double>(value);
  const uint64_t kept = value >> dropped;
  return std::ldexp(static_cast<double>(kept | (kept << dropped != value ? 1 : 0)), dropped);
}

uint64_t SaturatedBits(ElementType type, double value) {
  if (std::isnan(value)) return 0;
  const bool is_signed = IsSignedInteger(type);
  const int magnitude_bits = BitWidth(type) - (is_signed ? 1 : 0);
  const uint64_t largest = ~uint64_t{0} >> (64 - magnitude_bits);
  const double limit = std::ldexp(1.0, magnitude_bits);
  if (value >= limit) return largest;
  if (!is_signed) return value <= 0 ? 0 : static_cast<uint64_t>(value);
  return value <= -limit ? ~largest : static_cast<int64_t>(value);
}

std::string FloatText(ElementType type, uint64_t bits) {
  const double value = DecodeFloat(type, bits);
  if (std::isnan(value)) {
    const char* name = std::signbit(value) ? "-nan" : "nan";
    const double plain = std::copysign(std::numeric_limits<double>::quiet_NaN(), value);
    if (bits == EncodeFloat(type, plain)) return name;
    const uint64_t payload = bits & ((uint64_t{1} << FormatOf(type).mantissa_bits) - 1);
    return absl::StrFormat("%s(0x%x)", name, payload);
  }
  char text[32];
  const auto written = type == ElementType::kF64
                           ? std::to_chars(text, std::end(text), value)
                           : std::to_chars(text, std::end(text), static_cast<float>(value));
  return {text, written.ptr};
}

}  // namespace

Scalar Scalar::FromBits(ElementType type, uint64_t bits, uint64_t imag_bits) {
  const uint64_t mask = ~uint64_t{0} >> (64 - BitWidth(RealPartType(type)));
  Scalar scalar;
  scalar.type_ = type;
  scalar.bits_ = type == ElementType::kPred ? (bits != 0 ? 1 : 0) : bits & mask;
  scalar.imag_bits_ = imag_bits & mask;
  return scalar;
}

Scalar Scalar::Load(ElementType type, const std::byte* array, int64_t index) {
  const int bytes = ByteWidth(type);
  uint64_t words[2] = {};
  std::memcpy(words, array + index * bytes, bytes);
  return FromBits(type, words[0], type == ElementType::kC64 ? words[0] >> 32 : words[1]);
}

void Scalar::Store(std::byte* array, int64_t index) const {
  const int bytes = ByteWidth(type_);
  const uint64_t words[2] = {type_ == ElementType::kC64 ? bits_ | imag_bits_ << 32 : bits_,
                             imag_bits_};
  std::memcpy(array + index * bytes, words, bytes);
}

Scalar Scalar::FromInteger(ElementType type, int64_t value) {
  return FromBits(ElementType::kS64, value).ConvertTo(type);
}

Scalar Scalar::FromReal(ElementType type, double value) {
  if (type == ElementType::kPred) return FromBits(type, value != 0 ? 1 : 0);
  if (IsInteger(type)) return FromBits(type, SaturatedBits(type, value));
  return FromBits(type, EncodeFloat(RealPartType(type), value));
}

Scalar Scalar::FromComplex(ElementType type, std::complex<double> value) {
  if (type == ElementType::kPred) return FromBits(type, value != 0.0 ? 1 : 0);
  if (!IsComplex(type)) return FromReal(type, value.real());
  const ElementType part = RealPartType(type);
  return FromBits(type, EncodeFloat(part, value.real()), EncodeFloat(part, value.imag()));
}

Scalar Scalar::ConvertTo(ElementType type) const {
  if (type == type_) return *this;
  if (IsFloat(type_) || IsComplex(type_)) return FromComplex(type, complex());
  if (!IsFloat(type) && !IsComplex(type)) return FromBits(type, integer());
  if (RealPartType(type) == ElementType::kF64) return FromReal(type, real());
  const bool negative = IsSignedInteger(type_) && integer() < 0;
  return FromReal(type,
                  negative ? -RoundToOdd(-static_cast<uint64_t>(integer())) : RoundToOdd(bits_));
}

int64_t Scalar::integer() const {
  const int unused = IsSignedInteger(type_) ? 64 - BitWidth(type_) : 0;
  return static_cast<int64_t>(bits_ << unused) >> unused;
}

double Scalar::real() const {
  if (IsFloat(type_) || IsComplex(type_)) return DecodeFloat(RealPartType(type_), bits_);
  return IsSignedInteger(type_) ? static_cast<double>(integer()) : static_cast<double>(bits_);
}

std::complex<double> Scalar::complex() const {
  return {real(), IsComplex(type_) ? DecodeFloat(RealPartType(type_), imag_bits_) : 0};
}

std::string Scalar::ToString() const {
  if (type_ == ElementType::kPred) return bits_ != 0 ? "true" : "false";
  if (IsSignedInteger(type_)) return std::to_string(integer());
  if (IsUnsignedInteger(type_)) return std::to_string(bits_);
  if (IsFloat(type_)) return FloatText(type_, bits_);
  const ElementType part = RealPartType(type_);
  return absl::StrFormat("(%s, %s)", FloatText(part, bits_), FloatText(part, imag_bits_));
}

}  // namespace tensord::hlo
