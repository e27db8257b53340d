// The part of MlirParser that reads the pretty form of ops without regions. Nearly all are a list
// of clauses and then types, as in "stablehlo.pad %x, %zero, low = [1], ... : (...) -> ...".
#include <absl/strings/str_cat.h>

#include <algorithm>

#include "core/base/status_macros.h"
#include "hlo/import/stablehlo_text/dialect_attributes.h"
#include "hlo/import/stablehlo_text/parser.h"
#include "hlo/ir/errors.h"

namespace tensord::hlo::stablehlo {
namespace {

// What follows "keyword =".
enum class ValueSyntax : uint8_t {
  kInteger,      // 1, or true
  kList,         // [1, 2]
  kListPair,     // [1] x [0], for the attribute with "lhs_" and with "rhs_" before it
  kEnumerator,   // RFFT, of the enumeration that is named as the attribute is
  kPrecisions,   // [HIGH, HIGH]
  kFloatFormat,  // e5m10
  kFields,       // <name = value, ...>
  kLabels,       // [b, 0, f]x[0, i, o]->[b, 0, f]
  kWindow,       // {stride = [2], ...}
  kIgnoredWord,
};

struct KeywordClause {
  std::string_view op;
  std::string_view keyword;
  ValueSyntax syntax;
  const char* attribute = "";
};

constexpr KeywordClause kKeywordClauses[] = {
    {"chlo.top_k", "is_stable", ValueSyntax::kInteger, "is_stable"},
    {"chlo.top_k", "k", ValueSyntax::kInteger, "k"},
    {"sdy.propagation_barrier", "allowed_direction", ValueSyntax::kIgnoredWord},
    {"sdy.sharding_group", "group_id", ValueSyntax::kIgnoredWord},
    {"stablehlo.broadcast", "sizes", ValueSyntax::kList, "broadcast_sizes"},
    {"stablehlo.broadcast_in_dim", "dims", ValueSyntax::kList, "broadcast_dimensions"},
    {"stablehlo.cholesky", "lower", ValueSyntax::kInteger, "lower"},
    {"stablehlo.concatenate", "dim", ValueSyntax::kInteger, "dimension"},
    {"stablehlo.convolution", "dim_numbers", ValueSyntax::kLabels},
    {"stablehlo.convolution", "window", ValueSyntax::kWindow},
    {"stablehlo.dot", "precision", ValueSyntax::kPrecisions, "precision_config"},
    {"stablehlo.dot_general", "algorithm", ValueSyntax::kFields},
    {"stablehlo.dot_general", "batching_dims", ValueSyntax::kListPair, "batching_dimensions"},
    {"stablehlo.dot_general", "contracting_dims", ValueSyntax::kListPair, "contracting_dimensions"},
    {"stablehlo.dot_general", "precision", ValueSyntax::kPrecisions, "precision_config"},
    {"stablehlo.dynamic_broadcast_in_dim", "dims", ValueSyntax::kList, "broadcast_dimensions"},
    {"stablehlo.dynamic_iota", "dim", ValueSyntax::kInteger, "iota_dimension"},
    {"stablehlo.dynamic_slice", "sizes", ValueSyntax::kList, "slice_sizes"},
    {"stablehlo.fft", "length", ValueSyntax::kList, "fft_length"},
    {"stablehlo.fft", "type", ValueSyntax::kEnumerator, "fft_type"},
    {"stablehlo.get_dimension_size", "dim", ValueSyntax::kInteger, "dimension"},
    {"stablehlo.iota", "dim", ValueSyntax::kInteger, "iota_dimension"},
    {"stablehlo.pad", "high", ValueSyntax::kList, "edge_padding_high"},
    {"stablehlo.pad", "interior", ValueSyntax::kList, "interior_padding"},
    {"stablehlo.pad", "low", ValueSyntax::kList, "edge_padding_low"},
    {"stablehlo.reduce_precision", "format", ValueSyntax::kFloatFormat},
    {"stablehlo.reverse", "dims", ValueSyntax::kList, "dimensions"},
    {"stablehlo.rng", "distribution", ValueSyntax::kEnumerator, "rng_distribution"},
    {"stablehlo.rng_bit_generator", "algorithm", ValueSyntax::kEnumerator, "rng_algorithm"},
    {"stablehlo.transpose", "dims", ValueSyntax::kList, "permutation"},
};

AttributeId ReadPrecisions(Lexer& in, TableWriter& out) {
  std::vector<AttributeId> precisions;
  in.Expect('[');
  for (bool first = true; in.More(']', first);) {
    precisions.push_back(ReadEnumerator(in, out, "precision"));
  }
  return out.Array(precisions);
}

void ReadFloatFormat(Lexer& in, TableWriter& out, NamedAttributes& attributes) {
  const std::string_view word = in.PeekWord();
  const size_t m = word.find('m');
  int64_t exponent = 0;
  int64_t mantissa = 0;
  if (!word.starts_with('e') || m == std::string_view::npos ||
      !ToInteger(word.substr(1, m - 1), exponent) || !ToInteger(word.substr(m + 1), mantissa)) {
    return in.FailExpecting("a format such as e5m10");
  }
  in.Word();
  attributes.push_back({"exponent_bits", out.Integer(exponent)});
  attributes.push_back({"mantissa_bits", out.Integer(mantissa)});
}

}  // namespace

void MlirParser::ReadPrettyOp(Draft& draft) {
  const std::string_view name = draft.name();
  if (name == "builtin.module") return ReadModule(draft);
  if (name == "func.func") return ReadFunction(draft);
  if (name == "stablehlo.while") return ReadWhile(draft);
  if (name == "stablehlo.reduce") return ReadReduce(draft);
  if (name == "stablehlo.constant") {
    if (in_.Peek() == '{') attributes_.ReadEntries(draft.attributes);
    const auto [value, type] = attributes_.ReadConstant();
    draft.attributes.push_back({"value", value});
    draft.op.result_types = {type};
    return;
  }
  if (name == "sdy.mesh") {
    in_.Symbol();
    in_.Expect('=');
    in_.Expect('<');
    in_.SkipToClose();
    if (in_.Peek() == '{') attributes_.ReadEntries(draft.attributes);
    return;
  }
  // Without operands these two have no types either.
  const bool is_return = draft.schema.name.name == "return_v1";
  if (is_return || name == "stablehlo.optimization_barrier") {
    if (in_.Peek() == '{') attributes_.ReadEntries(draft.attributes);
    if (!is_return && in_.Consume('(')) return in_.Expect(')');
    if (in_.Peek() != '%') return;
  }
  if (name == "stablehlo.compare") {
    draft.attributes.push_back(
        {"comparison_direction", ReadEnumerator(in_, out_, "comparison_direction")});
    in_.Expect(',');
  }
  ReadClauses(draft, ':');
  ReadPrettyTypes(draft);
}

void MlirParser::ReadClauses(Draft& draft, char close) {
  const std::string_view name = draft.name();
  const auto add = [&](const char* attribute, AttributeId value) {
    draft.attributes.push_back({attribute, value});
  };
  while (in_.ok() && !in_.Consume(close)) {
    const char next = in_.Peek();
    if (next != '%') in_.Spend(1);
    if (next == '%') {
      draft.op.operands.push_back(ReadOperand());
    } else if (next == '{') {
      attributes_.ReadEntries(draft.attributes);
    } else if (close == ':' && in_.Consume('(')) {
      ReadClauses(draft, ')');
    } else if (next == '@' && name == "func.call") {
      add("callee", out_.String(in_.Symbol()));
    } else if (next == '@' && name == "stablehlo.custom_call") {
      add("call_target_name", out_.String(in_.Symbol()));
    } else if (next == '"' && name == "stablehlo.composite") {
      add("name", out_.String(in_.String()));
    } else if (next == '[' && name == "stablehlo.slice") {
      ReadSliceRanges(draft);
    } else if (name == "stablehlo.get_tuple_element" && in_.Consume('[')) {
      add("index", out_.Integer(in_.Integer()));
      in_.Expect(']');
    } else if (name == "stablehlo.compare") {
      add("compare_type", ReadEnumerator(in_, out_, "comparison_type"));
    } else if (name.starts_with("sdy.") && in_.Consume('<')) {
      in_.SkipToClose();  // A sharding.
    } else {
      ReadKeywordClause(draft);
    }
    in_.Consume(',');
  }
}

void MlirParser::ReadKeywordClause(Draft& draft) {
  const std::string_view keyword = in_.PeekWord();
  const KeywordClause* clause = std::ranges::find_if(kKeywordClauses, [&](const auto& candidate) {
    return candidate.keyword == keyword && candidate.op == draft.name();
  });
  if (clause == std::end(kKeywordClauses)) {
    return in_.FailExpecting(
        absl::StrCat("an operand, an attribute or the type of ", Excerpt(draft.name())));
  }
  in_.Word();
  in_.Expect('=');
  const auto add = [&](AttributeId value, const char* prefix = "") {
    draft.attributes.push_back({absl::StrCat(prefix, clause->attribute), value});
  };
  switch (clause->syntax) {
    case ValueSyntax::kInteger:
      return add(out_.Integer(in_.IntegerOrTruth()));
    case ValueSyntax::kList:
      return add(out_.Integers(in_.BracketedIntegers()));
    case ValueSyntax::kListPair:
      add(out_.Integers(in_.BracketedIntegers()), "lhs_");
      in_.Expect('x');
      return add(out_.Integers(in_.BracketedIntegers()), "rhs_");
    case ValueSyntax::kEnumerator:
      return add(ReadEnumerator(in_, out_, clause->attribute));
    case ValueSyntax::kPrecisions:
      return add(ReadPrecisions(in_, out_));
    case ValueSyntax::kFloatFormat:
      return ReadFloatFormat(in_, out_, draft.attributes);
    case ValueSyntax::kFields:
      in_.Expect('<');
      return ReadFieldsToClose(in_, out_, types_, draft.attributes);
    case ValueSyntax::kLabels:
      return ReadConvolutionLabels(in_, out_, draft.attributes);
    case ValueSyntax::kWindow:
      return ReadConvolutionWindow(in_, out_, draft.attributes);
    case ValueSyntax::kIgnoredWord:
      in_.Word();
      return;
  }
}

// "[start:limit, start:limit:stride]".
void MlirParser::ReadSliceRanges(Draft& draft) {
  Dims starts;
  Dims limits;
  Dims strides;
  in_.Expect('[');
  for (bool first = true; in_.More(']', first);) {
    in_.Spend(1);
    starts.push_back(in_.Integer());
    in_.Expect(':');
    limits.push_back(in_.Integer());
    strides.push_back(in_.Consume(':') ? in_.Integer() : 1);
  }
  draft.attributes.push_back({"start_indices", out_.Integers(starts)});
  draft.attributes.push_back({"limit_indices", out_.Integers(limits)});
  draft.attributes.push_back({"strides", out_.Integers(strides)});
}

// A whole signature, or the few types from which the others follow.
void MlirParser::ReadPrettyTypes(Draft& draft) {
  if (in_.Peek() == '(') return ReadSignature(draft);
  const std::string_view name = draft.name();
  const std::vector<TypeId> types = types_.ReadList();
  std::vector<TypeId>& results = draft.op.result_types;
  if (in_.ConsumeArrow()) {  // As CHLO has it.
    results = types_.ReadResults();
    return RequireOperandTypes(draft, types);
  }
  if (draft.schema.name.name == "return_v1") return RequireOperandTypes(draft, types);
  if (name == "stablehlo.optimization_barrier") {
    results = types;
    return RequireOperandTypes(draft, types);
  }
  if (name != "sdy.sharding_group") results = {types.back()};
  if (name == "stablehlo.select" && types.size() == 2) {
    return RequireOperandTypes(draft, {types[0], types[1], types[1]});
  }
  if (types.size() != 1) in_.Fail(draft.start, absl::StrCat(Excerpt(name), " has too many types"));
  // These two state only their result.
  if (name == "stablehlo.complex" || name == "stablehlo.tuple") return;
  RequireOperandTypes(draft, std::vector(draft.op.operands.size(), types[0]));
}

}  // namespace tensord::hlo::stablehlo
