#include "core/npy.h"

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <absl/strings/strip.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "core/status_macros.h"

namespace tensord {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr absl::string_view kNpyMagic = "\x93NUMPY";
constexpr size_t kNpyAlignment = 64;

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

// Removes all that precedes the elements from `file`.
absl::StatusOr<NpyDescription> TakeNpyDescription(absl::string_view& file) {
  if (!absl::ConsumePrefix(&file, kNpyMagic)) {
    return absl::InvalidArgumentError(absl::StartsWith(file, "PK")
                                          ? "it is a zip archive, such as .npz, not a .npy file"
                                          : "it is not a .npy file");
  }
  absl::Status truncated = absl::InvalidArgumentError("it is truncated inside its header");
  if (file.size() < 6) return truncated;
  const int version = static_cast<uint8_t>(file[0]);
  if (version < 1 || version > 3) {
    return absl::InvalidArgumentError(
        absl::StrCat("it has .npy version ", version, "; expected 1, 2 or 3"));
  }
  const size_t length_bytes = version == 1 ? 2 : 4;
  uint32_t length = 0;
  std::memcpy(&length, file.data() + 2, length_bytes);
  file.remove_prefix(2 + length_bytes);
  if (length > file.size()) return truncated;
  const absl::string_view text = file.substr(0, length);
  file.remove_prefix(length);
  return NpyDescriptionParser(text).Parse();
}

absl::StatusOr<ElementType> TypeOfNpyCode(absl::string_view code,
                                          std::optional<ElementType> expected) {
  if (code == "f1") code = "V1";  // How ml_dtypes saves f8e5m2.
  if (expected && NpyTypeCode(*expected) == code) return *expected;
  for (const ElementType type : AllElementTypes()) {
    if (NpyKind(type) != 'V' && NpyTypeCode(type) == code) return type;
  }
  if (absl::StartsWith(code, "O")) {
    return absl::InvalidArgumentError("it holds pickled Python objects, not numbers");
  }
  return absl::InvalidArgumentError(absl::StrCat(
      "its element type '", absl::CEscape(code.substr(0, 32)), "' ",
      expected ? absl::StrCat("cannot be read as ", AbslView(Name(*expected))) : "is unknown"));
}

void SwapNpyBytes(std::span<std::byte> bytes, ElementType type) {
  const size_t width = ByteWidth(type) / (IsComplex(type) ? 2 : 1);
  for (size_t i = 0; i < bytes.size(); i += width) std::ranges::reverse(bytes.subspan(i, width));
}

}  // namespace

absl::StatusOr<NpyArray> ParseNpy(std::span<std::byte> file, std::optional<ElementType> expected) {
  absl::string_view rest(reinterpret_cast<const char*>(file.data()), file.size());
  TD_ASSIGN_OR_RETURN(const NpyDescription description, TakeNpyDescription(rest));
  absl::string_view code = *description.descr;
  const bool big_endian = absl::StartsWith(code, ">");
  if (code.find_first_of("<>|=") == 0) code.remove_prefix(1);
  TD_ASSIGN_OR_RETURN(const ElementType type, TypeOfNpyCode(code, expected));

  Layout layout = Layout::RowMajor(std::ssize(*description.dims));
  if (*description.fortran_order) std::ranges::reverse(layout.minor_to_major);
  const Shape shape(type, *description.dims, std::move(layout));
  TD_RETURN_IF_ERROR(shape.Validate());
  if (shape.byte_size() != std::ssize(rest)) {
    return absl::InvalidArgumentError(
        absl::StrFormat("it is %s: its header promises %s, which is %d bytes, but %d follow",
                        shape.byte_size() > std::ssize(rest) ? "truncated" : "too long",
                        shape.ToString(), shape.byte_size(), rest.size()));
  }
  const std::span<std::byte> bytes = file.last(rest.size());
  if (big_endian) SwapNpyBytes(bytes, type);
  return NpyArray{shape, bytes};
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
  return absl::StrCat(kNpyMagic, absl::string_view(fits_version_1 ? "\1" : "\2", 2),
                      absl::string_view(reinterpret_cast<const char*>(&length), length_bytes),
                      text);
}

}  // namespace tensord
