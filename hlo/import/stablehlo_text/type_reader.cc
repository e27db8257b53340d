#include "hlo/import/stablehlo_text/type_reader.h"

#include <absl/strings/str_cat.h>

#include <charconv>

#include "hlo/import/stablehlo/type_codes.h"
#include "hlo/ir/errors.h"

namespace tensord::hlo::stablehlo {

std::optional<ElementType> FindScalarType(std::string_view name) {
  using enum ElementType;
  static constexpr std::pair<std::string_view, ElementType> kNames[] = {
      {"f32", kF32},
      {"i32", kS32},
      {"i1", kPred},
      {"i64", kS64},
      {"bf16", kBF16},
      {"f16", kF16},
      {"f64", kF64},
      {"i2", kS2},
      {"i4", kS4},
      {"i8", kS8},
      {"i16", kS16},
      {"ui2", kU2},
      {"ui4", kU4},
      {"ui8", kU8},
      {"ui16", kU16},
      {"ui32", kU32},
      {"ui64", kU64},
      {"index", kS64},
      {"si8", kS8},
      {"si16", kS16},
      {"si32", kS32},
      {"si64", kS64},
      {"f4E2M1FN", kF4E2M1FN},
      {"f8E3M4", kF8E3M4},
      {"f8E4M3", kF8E4M3},
      {"f8E4M3FN", kF8E4M3FN},
      {"f8E4M3FNUZ", kF8E4M3FNUZ},
      {"f8E4M3B11FNUZ", kF8E4M3B11FNUZ},
      {"f8E5M2", kF8E5M2},
      {"f8E5M2FNUZ", kF8E5M2FNUZ},
      {"f8E8M0FNU", kF8E8M0FNU}};
  for (const auto& [candidate, type] : kNames) {
    if (candidate == name) return type;
  }
  return std::nullopt;
}

TypeId TypeReader::Read(int64_t depth) {
  if (!in_.RequireDepth(depth, "a tuple")) return {};
  if (in_.ConsumeWord("tensor")) return ReadTensor();
  if (!in_.ConsumeWord("tuple")) return ReadScalar();
  in_.Expect('<');
  return out_.TupleType(ReadUntil('>', depth + 1));
}

std::vector<TypeId> TypeReader::ReadUntil(char close, int64_t depth) {
  std::vector<TypeId> types;
  for (bool first = true; in_.More(close, first);) types.push_back(Read(depth));
  return types;
}

std::vector<TypeId> TypeReader::ReadList() {
  std::vector<TypeId> types = {Read()};
  while (in_.Consume(',')) types.push_back(Read());
  return types;
}

std::vector<TypeId> TypeReader::ReadResults() {
  return in_.Consume('(') ? ReadUntil(')', 0) : std::vector{Read()};
}

Signature TypeReader::ReadSignature() {
  in_.Expect('(');
  std::vector<TypeId> inputs = ReadUntil(')', 0);
  in_.ExpectArrow();
  return {std::move(inputs), ReadResults()};
}

void TypeReader::ReadAlias() {
  const Lexer::Position start = in_.position();
  const std::string_view name = in_.NameAfter('!');
  in_.Expect('=');
  in_.Spend(1);
  if (!aliases_.emplace(name, Read()).second) {
    in_.Fail(start, absl::StrCat("'!", Excerpt(name), "' is defined twice"));
  }
}

TypeId TypeReader::ReadTensor() {
  in_.Expect('<');
  if (in_.Peek() == '*') in_.Refuse(in_.position(), "a dynamic shape (an unranked tensor)");
  Dims dims;
  while (in_.AtDigit() || in_.Peek() == '?') {
    if (const int64_t limit = in_.limits().max_rank; std::ssize(dims) >= limit) {
      in_.Fail(in_.position(), LimitError("the rank of this tensor", "max-rank", limit));
    }
    int64_t& size = dims.emplace_back(kDynamicSize);
    if (!in_.Consume('?')) {
      const std::string_view text = in_.rest();
      const auto [stop, error] = std::from_chars(text.data(), text.data() + text.size(), size);
      if (error != std::errc()) in_.FailExpecting("a size of at most 63 bits");
      in_.Advance(stop - text.data());
    }
    in_.Expect('x');
  }
  const TypeId element = ReadScalar();
  if (in_.Consume(',')) {
    in_.SkipToClose();  // The bounds of dynamic sizes.
  } else {
    in_.Expect('>');
  }
  return out_.TensorType(dims, element);
}

TypeId TypeReader::ReadScalar() {
  if (in_.Peek() == '!') return ReadDialectTypeOrAlias();
  const Lexer::Position start = in_.position();
  const std::string_view name = in_.Word();
  if (const std::optional<ElementType> type = FindScalarType(name)) return out_.ScalarType(*type);
  if (name == "tf32") return out_.PlainType(kVhloTf32);
  if (name == "none") return out_.PlainType(kVhloNone);
  if (name == "complex") {
    in_.Expect('<');
    const std::string_view part = in_.Word();
    if (part != "f32" && part != "f64") {
      in_.Refuse(start, absl::StrCat("a complex number of '", Excerpt(part), "'"));
    }
    in_.Expect('>');
    return out_.ScalarType(part == "f32" ? ElementType::kC64 : ElementType::kC128);
  }
  for (const std::string_view lacking : {"f6E2M3FN", "f6E3M2FN", "f80", "f128", "i128", "memref"}) {
    if (name != lacking) continue;
    if (in_.Consume('<')) in_.SkipToClose();
    return out_.LackingType(name);
  }
  in_.Rewind(start);
  in_.FailExpecting("a type");
  return {};
}

TypeId TypeReader::ReadDialectTypeOrAlias() {
  const Lexer::Position start = in_.position();
  const std::string_view name = in_.NameAfter('!');
  if (name == "stablehlo.token") return out_.PlainType(kVhloToken);
  if (const auto alias = aliases_.find(name); alias != aliases_.end()) return alias->second;
  if (name.find('.') == std::string_view::npos) {
    in_.Fail(start, absl::StrCat("'!", Excerpt(name), "' is not defined"));
  }
  if (in_.Consume('<')) in_.SkipToClose();
  return out_.LackingType(name);
}

}  // namespace tensord::hlo::stablehlo
