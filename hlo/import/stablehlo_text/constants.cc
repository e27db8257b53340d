#include "hlo/import/stablehlo_text/constants.h"

#include <absl/strings/charconv.h>
#include <absl/strings/str_cat.h>

#include <charconv>
#include <cmath>
#include <optional>

#include "core/array/float_format.h"
#include "core/base/status_macros.h"
#include "hlo/ir/errors.h"

namespace tensord::hlo::stablehlo {
namespace {

void FailAsElided(Lexer& in, Lexer::Position where) {
  in.Fail(where,
          "this constant was elided when the program was printed, so its values are lost. Print it "
          "in full, without large_elements_limit or --mlir-elide-elementsattrs-if-larger, or send "
          "the portable artifact");
}

// Decimal, or hexadecimal after "0x".
std::optional<uint64_t> ToUnsigned(std::string_view word) {
  const bool is_hex = word.starts_with("0x");
  const char* end = word.data() + word.size();
  uint64_t value = 0;
  const auto [stop, error] =
      std::from_chars(word.data() + (is_hex ? 2 : 0), end, value, is_hex ? 16 : 10);
  return error == std::errc() && stop == end ? std::optional(value) : std::nullopt;
}

// MLIR's "i8" has no sign of its own, so it takes both -128 and 255.
std::optional<uint64_t> WholeNumberBits(std::string_view word, ElementType type) {
  if (type == ElementType::kPred && (word == "true" || word == "false")) return word == "true";
  const uint64_t mask = UINT64_MAX >> (64 - BitWidth(type));
  const bool negative = word.starts_with('-');
  const std::optional<uint64_t> magnitude = ToUnsigned(word.substr(negative ? 1 : 0));
  const uint64_t largest = !negative ? mask : IsSignedInteger(type) ? mask / 2 + 1 : 0;
  if (!magnitude || *magnitude > largest) return std::nullopt;
  return (negative ? -*magnitude : *magnitude) & mask;
}

// Rounds to f64 and then to the type, as MLIR does. Infinities and NaNs are always given by bits.
std::optional<uint64_t> DecimalFloatBits(std::string_view word, ElementType type) {
  const char* end = word.data() + word.size();
  double value = 0;
  const auto [stop, error] = absl::from_chars(word.data(), end, value);
  const bool overflows = error != std::errc() && std::abs(value) > 1;
  if (word.empty() || stop != end || overflows || !std::isfinite(value)) return std::nullopt;
  const uint64_t bits = EncodeFloat(type, value);
  return std::isfinite(DecodeFloat(type, bits)) ? std::optional(bits) : std::nullopt;
}

void AppendNumber(Lexer& in, ElementType type, std::string& bytes) {
  const uint64_t bits = NumberBits(in, in.Word(), type);
  bytes.append(reinterpret_cast<const char*>(&bits), ByteWidth(type));
}

void AppendElement(Lexer& in, ElementType type, std::string& bytes) {
  if (!IsComplex(type)) return AppendNumber(in, type, bytes);
  in.Expect('(');
  AppendNumber(in, RealPartType(type), bytes);
  in.Expect(',');
  AppendNumber(in, RealPartType(type), bytes);
  in.Expect(')');
}

void AppendNested(Lexer& in, const Shape& shape, int64_t axis, std::string& bytes) {
  if (axis == shape.rank()) return AppendElement(in, shape.element_type(), bytes);
  const Lexer::Position start = in.position();
  in.Expect('[');
  int64_t count = 0;
  for (bool first = true; in.More(']', first); ++count) AppendNested(in, shape, axis + 1, bytes);
  if (count != shape.dim(axis)) {
    in.Fail(start, absl::StrCat("elements along dimension ", axis, " of ", Excerpt(shape),
                                ": expected ", shape.dim(axis), ", got ", count));
  }
}

// A large constant is printed as a string of its bytes.
std::string ReadHexElements(Lexer& in, const Shape& shape) {
  const Lexer::Position start = in.position();
  const std::string_view text = in.RawString();
  if (!text.starts_with("0x") || text.size() % 2 != 0) {
    in.Fail(start, "expected \"0x\" and two hexadecimal digits for each byte");
    return {};
  }
  std::string bytes(text.size() / 2 - 1, '\0');
  for (size_t i = 0; i < bytes.size(); ++i) {
    const char* digits = text.data() + 2 + 2 * i;
    uint8_t byte = 0;
    if (std::from_chars(digits, digits + 2, byte, 16).ptr != digits + 2) {
      in.Fail(digits, "expected two hexadecimal digits");
      return {};
    }
    bytes[i] = static_cast<char>(byte);
  }
  const int64_t size = std::ssize(bytes);
  const bool packed =
      shape.element_type() == ElementType::kPred && size == (shape.element_count() + 7) / 8;
  if (size != shape.byte_size() && size != ByteWidth(shape.element_type()) && !packed) {
    in.Fail(start, absl::StrCat("bytes of a constant ", Excerpt(shape), ": expected ",
                                shape.byte_size(), ", got ", size));
  }
  return bytes;
}

}  // namespace

uint64_t NumberBits(Lexer& in, std::string_view word, ElementType type) {
  const std::optional<uint64_t> bits = IsFloat(type) && word.find('x') == std::string_view::npos
                                           ? DecimalFloatBits(word, type)
                                           : WholeNumberBits(word, type);
  if (bits) return *bits;
  if (word == "...") FailAsElided(in, word.data());
  in.Rewind(word.data());
  in.FailExpecting(absl::StrCat("a value that fits ", AbslView(Name(type))));
  return 0;
}

std::string ReadDenseElements(Lexer& in, const Shape& shape) {
  if (in.Peek() == '"') return ReadHexElements(in, shape);
  std::string bytes;
  if (in.Peek() == '>' && shape.element_count() == 0) return bytes;
  if (in.Peek() == '[') {
    AppendNested(in, shape, 0, bytes);
    return bytes;
  }
  AppendElement(in, shape.element_type(), bytes);
  // A single byte of truth values would be taken for eight of them, so set them all.
  if (shape.element_type() == ElementType::kPred && bytes == "\1") bytes = "\xff";
  return bytes;
}

void RefuseAbsentConstant(Lexer& in) {
  const Lexer::Position start = in.position();
  if (in.ConsumeWord("opaque")) FailAsElided(in, start);  // As older printers elide.
  if (in.ConsumeWord("sparse")) in.Refuse(start, "a sparse constant");
  if (in.ConsumeWord("dense_resource")) {
    in.Expect('<');
    if (in.Word() == "__elided__") FailAsElided(in, start);
    in.Refuse(start, "a constant kept as an MLIR resource");
  }
}

}  // namespace tensord::hlo::stablehlo
