// The part of Tables that decodes types.
#include <absl/strings/str_cat.h>

#include <algorithm>

#include "core/array/float_format.h"
#include "core/base/status_macros.h"
#include "hlo/import/stablehlo/known_values.h"
#include "hlo/import/stablehlo/tables.h"
#include "hlo/import/stablehlo/type_codes.h"
#include "hlo/ir/errors.h"

namespace tensord::hlo::stablehlo {
namespace {

using enum ElementType;

constexpr CodedType kBuiltinElementTypes[] = {
    {1, kS64}, {3, kBF16}, {4, kF16}, {5, kF32}, {6, kF64}};

constexpr uint64_t kBuiltinInteger = 0;

std::string DescribeLackingType(bool is_vhlo, uint64_t code) {
  constexpr std::pair<uint64_t, const char*> kNames[] = {
      {24, "a quantized type"},  {25, "a dynamic shape (an unranked tensor)"},
      {30, "a quantized type"},  {34, "the type tf32"},
      {38, "the type f6e2m3fn"}, {39, "the type f6e3m2fn"},
      {41, "a buffer type"},     {42, "a future (an asynchronous operation)"},
  };
  for (const auto& [known, name] : kNames) {
    if (is_vhlo && known == code) return name;
  }
  return absl::StrCat("the ", is_vhlo ? "VHLO" : "MLIR", " type with code ", code, ", here,");
}

std::optional<ElementType> FindCodedType(std::span<const CodedType> types, uint64_t code) {
  const auto found = std::ranges::find(types, code, &CodedType::code);
  return found == types.end() ? std::nullopt : std::optional(found->type);
}

// The width is followed by two bits, of which the higher means unsigned.
std::optional<ElementType> BuiltinIntegerType(uint64_t description) {
  const uint64_t bits = description >> 2;
  if (bits == 1) return kPred;
  if (bits != 8 && bits != 16 && bits != 32 && bits != 64) return std::nullopt;
  return description & 2 ? UnsignedType(bits) : SignedType(bits);
}

}  // namespace

Tables::OpenType Tables::Open(TypeId id) {
  const TableEntry entry = EntryOf(bytecode_.types, static_cast<uint64_t>(id));
  if (entry.dialect != "vhlo" && entry.dialect != "builtin") {
    reading_.Refuse(absl::StrCat("the type '", Excerpt(entry.bytes), "'"));
  }
  Cursor in(entry.bytes, reading_);
  const uint64_t code = in.Unsigned();
  return {entry.dialect == "vhlo", code, in};
}

bool Tables::IsNone(AttributeId id) {
  auto [kind, in] = Open(id);
  return kind == Kind::kType && Open(TypeId{in.Unsigned()}).code == kVhloNone;
}

std::optional<ElementType> Tables::NamedType(AttributeId id) {
  auto [kind, in] = Open(id);
  if (kind != Kind::kType) return std::nullopt;
  return FindCodedType(kVhloElementTypes, Open(TypeId{in.Unsigned()}).code);
}

Shape Tables::ShapeOf(TypeId type) {
  Shape pattern = PatternOf(type);
  if (!HasOpenSizes(pattern)) return pattern;
  reading_.Refuse("a dynamic shape");
  return Closed(pattern);
}

Shape Tables::PatternOf(TypeId type, int64_t depth) {
  reading_.Spend(1);
  reading_.RequireDepth(depth, "a tuple");
  auto [is_vhlo, code, in] = Open(type);
  if (is_vhlo && code == kVhloToken) return Shape::Token();
  if (is_vhlo && code == kVhloTuple) {
    std::vector<Shape> elements;
    for (uint64_t left = in.Count(); left > 0 && reading_.ok(); --left) {
      elements.push_back(PatternOf(TypeId{in.Unsigned()}, depth + 1));
    }
    return Shape::Tuple(std::move(elements));
  }
  if (!is_vhlo || (code != kVhloTensor && code != kVhloEncodedTensor)) {
    reading_.Refuse(DescribeLackingType(is_vhlo, code));
  }
  if (code == kVhloEncodedTensor) in.Unsigned();  // The bounds of dynamic sizes.
  return ArrayShape(in);
}

Shape Tables::ArrayShape(Cursor in) {
  const auto rank = static_cast<int64_t>(in.Count());
  if (const int64_t limit = reading_.limits().max_rank; rank > limit) {
    reading_.Update(LimitError(absl::StrCat("rank ", rank), "max-rank", limit));
    return {kF32, {}};
  }
  Dims dims(rank);
  for (int64_t& size : dims) size = in.Signed();
  reading_.Require(std::ranges::count(dims, kAnySize) == 0, "a size is negative");
  std::ranges::replace(dims, kDynamicSize, kAnySize);
  Shape shape(ElementTypeOf(TypeId{in.Unsigned()}), std::move(dims));
  reading_.Update(ToAbsl(HasOpenSizes(shape) ? Closed(shape).Validate() : shape.Validate()));
  return reading_.ok() ? shape : Shape(kF32, {});
}

ElementType Tables::ElementTypeOf(TypeId type) {
  auto [is_vhlo, code, in] = Open(type);
  std::optional<ElementType> found;
  if (!is_vhlo) {
    found = code == kBuiltinInteger ? BuiltinIntegerType(in.Unsigned())
                                    : FindCodedType(kBuiltinElementTypes, code);
  } else if (code == kVhloComplex) {
    const auto part = FindCodedType(kVhloElementTypes, Open(TypeId{in.Unsigned()}).code);
    if (part == kF32 || part == kF64) found = part == kF32 ? kC64 : kC128;
  } else {
    found = FindCodedType(kVhloElementTypes, code);
  }
  if (!found) reading_.Refuse(DescribeLackingType(is_vhlo, code));
  return found.value_or(kF32);
}

}  // namespace tensord::hlo::stablehlo
