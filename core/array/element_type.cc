#include "tensord/element_type.h"

#include <array>
#include <iterator>

namespace tensord {
namespace {

enum class Family : uint8_t { kOther, kSigned, kUnsigned, kFloat, kComplex };

struct TypeRow {
  ElementType type{};
  std::string_view name = "invalid";
  int bits = 0;
  Family family = Family::kOther;
};

constexpr TypeRow kTypeRows[] = {
    {ElementType::kPred, "pred", 1, Family::kOther},
    {ElementType::kS2, "s2", 2, Family::kSigned},
    {ElementType::kS4, "s4", 4, Family::kSigned},
    {ElementType::kS8, "s8", 8, Family::kSigned},
    {ElementType::kS16, "s16", 16, Family::kSigned},
    {ElementType::kS32, "s32", 32, Family::kSigned},
    {ElementType::kS64, "s64", 64, Family::kSigned},
    {ElementType::kU2, "u2", 2, Family::kUnsigned},
    {ElementType::kU4, "u4", 4, Family::kUnsigned},
    {ElementType::kU8, "u8", 8, Family::kUnsigned},
    {ElementType::kU16, "u16", 16, Family::kUnsigned},
    {ElementType::kU32, "u32", 32, Family::kUnsigned},
    {ElementType::kU64, "u64", 64, Family::kUnsigned},
    {ElementType::kF16, "f16", 16, Family::kFloat},
    {ElementType::kBF16, "bf16", 16, Family::kFloat},
    {ElementType::kF32, "f32", 32, Family::kFloat},
    {ElementType::kF64, "f64", 64, Family::kFloat},
    {ElementType::kC64, "c64", 64, Family::kComplex},
    {ElementType::kC128, "c128", 128, Family::kComplex},
    {ElementType::kF4E2M1FN, "f4e2m1fn", 4, Family::kFloat},
    {ElementType::kF8E3M4, "f8e3m4", 8, Family::kFloat},
    {ElementType::kF8E4M3, "f8e4m3", 8, Family::kFloat},
    {ElementType::kF8E4M3FN, "f8e4m3fn", 8, Family::kFloat},
    {ElementType::kF8E4M3FNUZ, "f8e4m3fnuz", 8, Family::kFloat},
    {ElementType::kF8E4M3B11FNUZ, "f8e4m3b11fnuz", 8, Family::kFloat},
    {ElementType::kF8E5M2, "f8e5m2", 8, Family::kFloat},
    {ElementType::kF8E5M2FNUZ, "f8e5m2fnuz", 8, Family::kFloat},
    {ElementType::kF8E8M0FNU, "f8e8m0fnu", 8, Family::kFloat},
};

// Every byte has a row, so a number from the wire is safe to look up: unknown ones have no bits.
struct TypeIndex {
  TypeRow rows[256];
};
constexpr TypeIndex kTypeIndex = [] {
  TypeIndex index{};
  for (TypeRow& row : index.rows) row = TypeRow{};
  for (const TypeRow& row : kTypeRows) index.rows[static_cast<uint8_t>(row.type)] = row;
  return index;
}();

constexpr auto kAllTypes = [] {
  std::array<ElementType, std::size(kTypeRows)> types{};
  for (size_t i = 0; i < types.size(); ++i) types[i] = kTypeRows[i].type;
  return types;
}();

const TypeRow& RowOf(ElementType type) { return kTypeIndex.rows[static_cast<uint8_t>(type)]; }

}  // namespace

std::span<const ElementType> AllElementTypes() { return kAllTypes; }

std::string_view Name(ElementType type) { return RowOf(type).name; }

std::optional<ElementType> ParseElementType(std::string_view name) {
  for (const TypeRow& row : kTypeRows) {
    if (row.name == name) return row.type;
  }
  return std::nullopt;
}

int ByteWidth(ElementType type) { return (RowOf(type).bits + 7) / 8; }
int BitWidth(ElementType type) { return RowOf(type).bits; }

bool IsSignedInteger(ElementType type) { return RowOf(type).family == Family::kSigned; }
bool IsUnsignedInteger(ElementType type) { return RowOf(type).family == Family::kUnsigned; }
bool IsFloat(ElementType type) { return RowOf(type).family == Family::kFloat; }
bool IsComplex(ElementType type) { return RowOf(type).family == Family::kComplex; }

}  // namespace tensord
