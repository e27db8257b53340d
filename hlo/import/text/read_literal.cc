#include <absl/strings/charconv.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>

#include <cmath>
#include <optional>
#include <utility>

#include "core/array/float_format.h"
#include "core/base/status_macros.h"
#include "hlo/import/text/values.h"
#include "hlo/ir/errors.h"
#include "hlo/ir/scalar.h"

namespace tensord::hlo {
namespace {

std::optional<uint64_t> IntegerBits(ElementType type, std::string_view word) {
  if (type == ElementType::kPred && (word == "true" || word == "false")) return word == "true";
  if (type == ElementType::kU64) {
    uint64_t value = 0;
    return absl::SimpleAtoi(AbslView(word), &value) ? std::optional(value) : std::nullopt;
  }
  int64_t value = 0;
  if (!ToInteger(word, value) || Scalar::FromBits(type, value).integer() != value)
    return std::nullopt;
  return value;
}

// A number too small for T becomes zero, but one too large is refused.
template <typename T>
std::optional<double> ToFloat(std::string_view word) {
  T value = 0;
  const char* end = word.data() + word.size();
  const auto [stop, error] = absl::from_chars(word.data(), end, value);
  if (stop != end || word.empty() || (error != std::errc() && std::abs(value) > 1))
    return std::nullopt;
  return value;
}

std::optional<uint64_t> FloatBits(ElementType type, std::string_view word) {
  if (word.starts_with('+')) word.remove_prefix(1);
  const std::optional<double> value =
      type == ElementType::kF32 ? ToFloat<float>(word) : ToFloat<double>(word);
  if (!value.has_value()) return std::nullopt;
  const uint64_t bits = EncodeFloat(type, *value);
  if (std::isfinite(*value) != std::isfinite(DecodeFloat(type, bits))) return std::nullopt;
  return bits;
}

// The "(0x1234)" of "nan(0x1234)".
uint64_t ReadNanPayload(Scanner& in, ElementType type, uint64_t nan) {
  const Scanner::Position start = in.position();
  const uint64_t mask = (uint64_t{1} << FormatOf(type).mantissa_bits) - 1;
  uint64_t payload = 0;
  const bool fits = absl::SimpleHexAtoi(AbslView(in.Word()), &payload) && payload <= mask;
  const uint64_t bits = (nan & ~mask) | payload;
  if (!fits || !std::isnan(DecodeFloat(type, bits))) {
    in.Fail(start, absl::StrCat("this is not the payload of a NaN of type ", AbslView(Name(type))));
  }
  in.Expect(')');
  return bits;
}

uint64_t ReadNumberBits(Scanner& in, ElementType type) {
  const std::string_view word = in.Word();
  const std::optional<uint64_t> bits =
      IsFloat(type) ? FloatBits(type, word) : IntegerBits(type, word);
  if (!bits.has_value()) {
    in.Rewind(word.data());
    RefuseEllipsis(in);
    in.FailExpecting(absl::StrCat("a value that fits ", AbslView(Name(type))));
    return 0;
  }
  return word.ends_with("nan") && in.Consume('(') ? ReadNanPayload(in, type, *bits) : *bits;
}

Scalar ReadScalar(Scanner& in, ElementType type) {
  if (!IsComplex(type) || !in.Consume('(')) {
    return Scalar::FromBits(type, ReadNumberBits(in, RealPartType(type)));
  }
  const uint64_t real = ReadNumberBits(in, RealPartType(type));
  in.Expect(',');
  const uint64_t imag = ReadNumberBits(in, RealPartType(type));
  in.Expect(')');
  return Scalar::FromBits(type, real, imag);
}

// Advances `out`, unless it is null.
void ReadElements(Scanner& in, const Shape& shape, int64_t axis, std::byte*& out) {
  if (axis == shape.rank()) {
    const Scalar element = ReadScalar(in, shape.element_type());
    if (out == nullptr) return;
    element.Store(out);
    out += ByteWidth(shape.element_type());
    return;
  }
  const Scanner::Position start = in.position();
  const auto fail = [&](const std::string& actual) {
    in.Fail(start, absl::StrCat("elements along dimension ", axis, " of ", Excerpt(shape),
                                ": expected ", shape.dim(axis), ", got ", actual));
  };
  RefuseEllipsis(in);
  in.Expect('{');
  int64_t count = 0;
  for (bool first = true; in.More('}', first); ++count) {
    if (count == shape.dim(axis)) return fail("more");
    ReadElements(in, shape, axis + 1, out);
  }
  // "{}" stands for any array without elements.
  if (count != shape.dim(axis) && (count != 0 || shape.element_count() != 0)) {
    fail(absl::StrCat(count));
  }
}

}  // namespace

void RefuseEllipsis(Scanner& in) {
  const Scanner::Position start = in.position();
  in.Consume('{');
  if (in.Peek() == '.' && in.Word() == "...") {
    in.Fail(start,
            "the constant was shortened to {...}, so its values are lost. Print it in full: dump "
            "with XLA_FLAGS=--xla_dump_large_constants=true, set print_large_constants in "
            "HloPrintOptions, or send the StableHLO artifact");
  }
  in.Rewind(start);
}

Literal ReadLiteral(Scanner& in, const Shape& shape) {
  // A shape that promises more than the text can hold gets no memory, and fails when it is read.
  std::byte* out = nullptr;
  Literal literal;
  if (shape.element_count() <= in.bytes_left()) {
    Result<Literal> allocated = Literal::Uninitialized(Shape(shape.element_type(), shape.dims()));
    in.Fail(in.position(), ToAbsl(allocated.status()));
    if (!allocated.ok()) return literal;
    literal = *std::move(allocated);
    out = literal.mutable_bytes().data();
  }
  ReadElements(in, shape, 0, out);
  return literal;
}

}  // namespace tensord::hlo
