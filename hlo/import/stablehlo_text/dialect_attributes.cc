#include "hlo/import/stablehlo_text/dialect_attributes.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <map>

#include "core/base/status_macros.h"

namespace tensord::hlo::stablehlo {
namespace {

struct EnumerationSyntax {
  std::string_view name;
  const char* values;  // In the order of their numbers in VHLO.
  uint64_t first = 0;
};

constexpr EnumerationSyntax kEnumerations[] = {
    {"comparison_direction", "EQ, NE, GE, GT, LE, LT"},
    {"comparison_type", "NOTYPE, FLOAT, TOTALORDER, SIGNED, UNSIGNED"},
    {"fft_type", "FFT, IFFT, RFFT, IRFFT"},
    {"precision", "DEFAULT, HIGH, HIGHEST"},
    {"rng_algorithm", "DEFAULT, THREE_FRY, PHILOX"},
    {"rng_distribution", "UNIFORM, NORMAL", 1},
    {"transpose", "NO_TRANSPOSE, TRANSPOSE, ADJOINT", 1},
};

// A letter that labels a dimension of a convolution, and the field that holds its position.
struct LetterLabel {
  std::string_view letter;
  const char* field;
};

// One array's labels: two letters, and the numbers of the spatial dimensions.
void ReadArrayLabels(Lexer& in, TableWriter& out, std::initializer_list<LetterLabel> letters,
                     const char* spatial_field, NamedAttributes& fields) {
  const Lexer::Position start = in.position();
  std::map<int64_t, int64_t> spatial_positions;
  in.Expect('[');
  int64_t position = 0;
  for (bool first = true; in.More(']', first); ++position) {
    in.Spend(1);
    const auto* label = std::ranges::find(letters, in.PeekWord(), &LetterLabel::letter);
    if (label != letters.end()) {
      in.Word();
      fields.push_back({label->field, out.Integer(position)});
    } else if (!spatial_positions.emplace(in.Integer(), position).second) {
      in.Fail(start, "a spatial dimension is labelled twice");
    }
  }
  Dims spatial;
  for (const auto& [number, at] : spatial_positions) {
    if (number != std::ssize(spatial)) in.Fail(start, "spatial dimensions must count up from 0");
    spatial.push_back(at);
  }
  fields.push_back({spatial_field, out.Integers(spatial)});
}

// "[[low, high], ...]", as one list.
Dims ReadPaddingPairs(Lexer& in) {
  Dims values;
  in.Expect('[');
  for (bool first = true; in.More(']', first);) {
    const Lexer::Position start = in.position();
    const Dims pair = in.BracketedIntegers();
    if (pair.size() != 2) in.Fail(start, "expected a low and a high padding");
    values.insert(values.end(), pair.begin(), pair.end());
  }
  return values;
}

}  // namespace

bool IsEnumeration(std::string_view name) {
  return std::ranges::count(kEnumerations, name, &EnumerationSyntax::name) > 0;
}

AttributeId ReadEnumerator(Lexer& in, TableWriter& out, std::string_view enumeration) {
  const EnumerationSyntax& syntax =
      *std::ranges::find(kEnumerations, enumeration, &EnumerationSyntax::name);
  uint64_t number = syntax.first;
  for (const absl::string_view value : absl::StrSplit(syntax.values, ", ")) {
    if (in.ConsumeWord({value.data(), value.size()})) return out.Enumeration(number);
    ++number;
  }
  in.FailExpecting(absl::StrCat("one of ", syntax.values));
  return out.Opaque();
}

bool ReadOptionalGroup(Lexer& in, TableWriter& out, TypeReader& types, NamedAttributes& fields) {
  constexpr std::string_view kGroups[] = {
      "stablehlo.channel_handle", "stablehlo.conv",   "stablehlo.dot",
      "stablehlo.dot_algorithm",  "stablehlo.gather", "stablehlo.scatter"};
  if (in.Peek() != '#') return false;
  const Lexer::Position start = in.position();
  const std::string_view name = in.NameAfter('#');
  if (std::ranges::count(kGroups, name) == 0) {
    in.Rewind(start);
    return false;
  }
  in.Expect('<');
  if (name == "stablehlo.conv" && !in.ConsumeWord("raw")) {
    ReadConvolutionLabels(in, out, fields);
    in.Expect('>');
  } else {
    ReadFieldsToClose(in, out, types, fields);
  }
  return true;
}

void ReadFieldsToClose(Lexer& in, TableWriter& out, TypeReader& types, NamedAttributes& fields) {
  for (bool first = true; in.More('>', first);) {
    in.Spend(1);
    std::string_view name = in.Word();
    if (name.empty()) in.FailExpecting("a field's name");
    if (name == "handle") name = "channel_id";
    in.Expect('=');
    const AttributeId value = name.ends_with("_type") ? out.Type(types.Read())
                              : in.Peek() == '['      ? out.Integers(in.BracketedIntegers())
                                                      : out.Integer(in.IntegerOrTruth());
    fields.push_back({std::string(name == "type" ? "channel_type" : name), value});
  }
}

void ReadConvolutionLabels(Lexer& in, TableWriter& out, NamedAttributes& fields) {
  ReadArrayLabels(in, out, {{"b", "input_batch_dimension"}, {"f", "input_feature_dimension"}},
                  "input_spatial_dimensions", fields);
  in.Expect('x');
  ReadArrayLabels(
      in, out, {{"i", "kernel_input_feature_dimension"}, {"o", "kernel_output_feature_dimension"}},
      "kernel_spatial_dimensions", fields);
  in.ExpectArrow();
  ReadArrayLabels(in, out, {{"b", "output_batch_dimension"}, {"f", "output_feature_dimension"}},
                  "output_spatial_dimensions", fields);
}

void ReadConvolutionWindow(Lexer& in, TableWriter& out, NamedAttributes& fields) {
  using Part = std::pair<std::string_view, const char*>;
  constexpr Part kParts[] = {{"stride", "window_strides"},
                             {"pad", "padding"},
                             {"lhs_dilate", "lhs_dilation"},
                             {"rhs_dilate", "rhs_dilation"},
                             {"reverse", "window_reversal"}};
  in.Expect('{');
  for (bool first = true; in.More('}', first);) {
    in.Spend(1);
    const Part* part = std::ranges::find(kParts, in.PeekWord(), &Part::first);
    if (part == std::end(kParts)) {
      return in.FailExpecting("stride, pad, lhs_dilate, rhs_dilate or reverse");
    }
    in.Word();
    in.Expect('=');
    const Dims values = part->first == "pad" ? ReadPaddingPairs(in) : in.BracketedIntegers();
    fields.push_back({part->second, out.Integers(values)});
  }
}

}  // namespace tensord::hlo::stablehlo
