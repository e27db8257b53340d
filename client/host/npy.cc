#include "client/host/npy.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <absl/strings/strip.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "core/base/status_macros.h"
#include "proto/wire/protocol.h"

namespace tensord::host {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr size_t kNpyAlignment = 64;
constexpr uint32_t kMaxNpyHeaderBytes = 1 << 20;

// NumPy's letter for the kind of type, or 'V' if it has no such type.
char NpyKind(ElementType type) {
  if (type == ElementType::kPred) return 'b';
  if (IsComplex(type)) return 'c';
  if (IsInteger(type) && BitWidth(type) >= 8) return IsSignedInteger(type) ? 'i' : 'u';
  return IsFloat(type) && BitWidth(type) >= 16 && type != ElementType::kBF16 ? 'f' : 'V';
}

std::string NpyTypeCode(ElementType type) {
  return absl::StrFormat("%c%d", NpyKind(type), ByteWidth(type));
}

// The Python dictionary that describes a file's array.
struct NpyDescription {
  std::optional<absl::string_view> descr;
  std::optional<bool> fortran_order;
  std::optional<Dims> dims;
};

class NpyDescriptionParser {
 public:
  explicit NpyDescriptionParser(absl::string_view text) : rest_(text) {}

  absl::StatusOr<NpyDescription> Parse() {
    NpyDescription result;
    bool well_formed = Accept("{");
    while (well_formed && !Accept("}")) {
      const std::optional<absl::string_view> key = Quoted();
      well_formed = Accept(":");
      if (key == "descr") {
        if (Accept("[")) return absl::InvalidArgumentError("it holds records, not numbers");
        result.descr = Quoted();
      } else if (key == "fortran_order") {
        result.fortran_order = Boolean();
      } else if (key == "shape") {
        result.dims = Sizes();
      } else {
        well_formed = false;
      }
      Accept(",");
    }
    if (well_formed && result.descr && result.fortran_order && result.dims) return result;
    return absl::InvalidArgumentError(
        "its header is not a dictionary of a valid 'descr', 'fortran_order' and 'shape'");
  }

 private:
  bool Accept(absl::string_view token) {
    rest_ = absl::StripLeadingAsciiWhitespace(rest_);
    return absl::ConsumePrefix(&rest_, token);
  }

  absl::string_view Take(size_t length) {
    const absl::string_view taken = rest_.substr(0, length);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  std::optional<absl::string_view> Quoted() {
    for (const char* quote : {"'", "\""}) {
      if (!Accept(quote)) continue;
      const absl::string_view text = Take(rest_.find(quote));
      return Accept(quote) ? std::optional(text) : std::nullopt;
    }
    return std::nullopt;
  }

  std::optional<bool> Boolean() {
    if (Accept("True")) return true;
    return Accept("False") ? std::optional(false) : std::nullopt;
  }

  std::optional<Dims> Sizes() {
    if (!Accept("(")) return std::nullopt;
    Dims dims;
    while (!Accept(")")) {
      if (!absl::SimpleAtoi(Take(rest_.find_first_not_of("0123456789")), &dims.emplace_back())) {
        return std::nullopt;
      }
      Accept("L");  // Python 2 marks long integers.
      Accept(",");
    }
    return dims;
  }

  absl::string_view rest_;
};

// Reads all that precedes the elements, and gives the text of the dictionary.
absl::StatusOr<std::string> ReadNpyDictionary(ByteStream& stream) {
  const auto take = [&](int64_t size) -> absl::StatusOr<std::string> {
    if (size > stream.remaining()) {
      return absl::InvalidArgumentError("it is truncated inside its header");
    }
    std::string bytes(size, '\0');
    TD_RETURN_IF_ERROR(stream.Read(std::as_writable_bytes(std::span(bytes))));
    return bytes;
  };
  TD_ASSIGN_OR_RETURN(const std::string start, take(kNpyMagic.size() + 2));
  if (!start.starts_with(kNpyMagic)) return absl::InvalidArgumentError("it is not a .npy file");
  const int version = static_cast<uint8_t>(start[kNpyMagic.size()]);
  if (version < 1 || version > 3) {
    return absl::InvalidArgumentError(
        absl::StrCat("it has .npy version ", version, "; expected 1, 2 or 3"));
  }
  TD_ASSIGN_OR_RETURN(const std::string length_bytes, take(version == 1 ? 2 : 4));
  uint32_t length = 0;
  std::memcpy(&length, length_bytes.data(), length_bytes.size());
  if (length > kMaxNpyHeaderBytes) {
    return absl::InvalidArgumentError(
        absl::StrFormat("it declares a header of %d bytes, and at most %d are possible", length,
                        kMaxNpyHeaderBytes));
  }
  return take(length);
}

absl::StatusOr<ElementType> TypeOfNpyCode(absl::string_view code,
                                          std::optional<ElementType> untyped) {
  if (code == "f1") return ElementType::kF8E5M2;  // The one type that ml_dtypes saves so.
  if (code == "V2") return ElementType::kBF16;    // NumPy lacks no other type of this size.
  if (code == "V1") {
    if (untyped && NpyTypeCode(*untyped) == code) return *untyped;
    return absl::FailedPreconditionError(
        absl::StrCat("it holds void bytes ('V1'), as NumPy saves f8 and narrower types, ",
                     untyped ? absl::StrCat("which cannot be read as ", AbslView(Name(*untyped)))
                             : "and does not say of which type"));
  }
  for (const ElementType type : AllElementTypes()) {
    if (NpyTypeCode(type) == code) return type;
  }
  if (absl::StartsWith(code, "O")) {
    return absl::InvalidArgumentError("it holds pickled Python objects, not numbers");
  }
  const bool is_text = code.find_first_of("SU") == 0;
  return absl::InvalidArgumentError(
      absl::StrCat("its element type ", wire::Quoted(std::string(code)),
                   is_text ? " is text, not numbers" : " is not supported"));
}

void SwapNpyBytes(std::span<std::byte> bytes, ElementType type) {
  const size_t width = ByteWidth(type) / (IsComplex(type) ? 2 : 1);
  for (size_t i = 0; i < bytes.size(); i += width) std::ranges::reverse(bytes.subspan(i, width));
}

}  // namespace

absl::StatusOr<StoredArray> ReadNpyHeader(ByteStream& stream, std::optional<ElementType> untyped) {
  TD_ASSIGN_OR_RETURN(const std::string text, ReadNpyDictionary(stream));
  TD_ASSIGN_OR_RETURN(const NpyDescription description, NpyDescriptionParser(text).Parse());
  absl::string_view code = *description.descr;
  const bool big_endian = absl::StartsWith(code, ">");
  if (code.find_first_of("<>|=") == 0) code.remove_prefix(1);
  TD_ASSIGN_OR_RETURN(const ElementType type, TypeOfNpyCode(code, untyped));

  Layout layout = Layout::RowMajor(std::ssize(*description.dims));
  if (*description.fortran_order) std::ranges::reverse(layout.minor_to_major);
  const Shape shape(type, *description.dims, std::move(layout));
  TD_RETURN_IF_ERROR(shape.Validate());
  if (shape.byte_size() != stream.remaining()) {
    return absl::InvalidArgumentError(
        absl::StrFormat("it is %s: its header promises %s, which is %d bytes, but %d follow",
                        shape.byte_size() > stream.remaining() ? "truncated" : "too long",
                        shape.ToString(), shape.byte_size(), stream.remaining()));
  }
  return StoredArray{shape, big_endian};
}

absl::StatusOr<Literal> ReadElements(ByteStream& stream, const StoredArray& contents) {
  TD_ASSIGN_OR_RETURN(Literal literal, Literal::Uninitialized(contents.shape));
  TD_RETURN_IF_ERROR(stream.Read(literal.mutable_bytes()));
  if (contents.big_endian) SwapNpyBytes(literal.mutable_bytes(), contents.shape.element_type());
  return ToAbsl(literal.WithLayout(Layout::RowMajor(contents.shape.rank())));
}

std::string NpyHeader(const Shape& shape) {
  const ElementType type = shape.element_type();
  std::string text =
      absl::StrFormat("{'descr': '%c%s', 'fortran_order': False, 'shape': (%s%s), }",
                      ByteWidth(type) == 1 ? '|' : '<', NpyTypeCode(type),
                      absl::StrJoin(shape.dims(), ", "), shape.rank() == 1 ? "," : "");
  const bool fits_version_1 = text.size() + kNpyAlignment <= UINT16_MAX;
  const size_t length_bytes = fits_version_1 ? 2 : 4;
  const size_t unpadded = kNpyMagic.size() + 2 + length_bytes + text.size() + 1;
  text.append(-unpadded % kNpyAlignment, ' ');
  text += '\n';
  const auto length = static_cast<uint32_t>(text.size());
  return absl::StrCat(AbslView(kNpyMagic), absl::string_view(fits_version_1 ? "\1" : "\2", 2),
                      absl::string_view(reinterpret_cast<const char*>(&length), length_bytes),
                      text);
}

}  // namespace tensord::host
