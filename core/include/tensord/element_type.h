// The types that an array's elements can have.
#pragma once

#include <complex>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

namespace tensord {

// The numbers are those of XLA's PrimitiveType and of the protocol, and never change.
// A type narrower than a byte takes a whole byte: the value is in the low bits, and the others are
// ignored when read. Any pred byte but 0 is true.
enum class ElementType : uint8_t {
  kPred = 1,
  kS2 = 26,
  kS4 = 21,
  kS8 = 2,
  kS16 = 3,
  kS32 = 4,
  kS64 = 5,
  kU2 = 27,
  kU4 = 22,
  kU8 = 6,
  kU16 = 7,
  kU32 = 8,
  kU64 = 9,
  kF16 = 10,
  kBF16 = 16,
  kF32 = 11,
  kF64 = 12,
  kC64 = 15,
  kC128 = 18,
  kF4E2M1FN = 32,
  kF8E3M4 = 29,
  kF8E4M3 = 28,
  kF8E4M3FN = 20,
  kF8E4M3FNUZ = 25,
  kF8E4M3B11FNUZ = 23,
  kF8E5M2 = 19,
  kF8E5M2FNUZ = 24,
  kF8E8M0FNU = 33,
};

std::span<const ElementType> AllElementTypes();

// The spelling in HLO text: "f32", "pred".
std::string_view Name(ElementType type);
std::optional<ElementType> ParseElementType(std::string_view name);

// Bytes that one element takes in memory.
int ByteWidth(ElementType type);
// Bits that carry the value: 1 for pred, 4 for s4.
int BitWidth(ElementType type);

// Exactly one of these holds for each type but pred.
bool IsSignedInteger(ElementType type);
bool IsUnsignedInteger(ElementType type);
bool IsFloat(ElementType type);
bool IsComplex(ElementType type);
inline bool IsInteger(ElementType type) { return IsSignedInteger(type) || IsUnsignedInteger(type); }

// kElementTypeOf<float> is ElementType::kF32.
template <typename T>
inline constexpr ElementType kElementTypeOf = T::kElementType;
// clang-format off
template <> inline constexpr ElementType kElementTypeOf<bool> = ElementType::kPred;
template <> inline constexpr ElementType kElementTypeOf<int8_t> = ElementType::kS8;
template <> inline constexpr ElementType kElementTypeOf<int16_t> = ElementType::kS16;
template <> inline constexpr ElementType kElementTypeOf<int32_t> = ElementType::kS32;
template <> inline constexpr ElementType kElementTypeOf<int64_t> = ElementType::kS64;
template <> inline constexpr ElementType kElementTypeOf<uint8_t> = ElementType::kU8;
template <> inline constexpr ElementType kElementTypeOf<uint16_t> = ElementType::kU16;
template <> inline constexpr ElementType kElementTypeOf<uint32_t> = ElementType::kU32;
template <> inline constexpr ElementType kElementTypeOf<uint64_t> = ElementType::kU64;
template <> inline constexpr ElementType kElementTypeOf<float> = ElementType::kF32;
template <> inline constexpr ElementType kElementTypeOf<double> = ElementType::kF64;
template <> inline constexpr ElementType kElementTypeOf<std::complex<float>> = ElementType::kC64;
template <> inline constexpr ElementType kElementTypeOf<std::complex<double>> = ElementType::kC128;
// clang-format on

}  // namespace tensord
