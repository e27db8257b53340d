#include "hlo/import/stablehlo_text/properties.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>

#include <algorithm>

#include "core/base/status_macros.h"
#include "hlo/import/stablehlo/type_codes.h"
#include "hlo/ir/errors.h"

namespace tensord::hlo::stablehlo {
namespace {

constexpr OpSchema kModuleSchema = {{"builtin", "module"}, ""};

bool IsAmong(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::count(names, name) > 0;
}

// Nothing if the attribute is required.
std::optional<AttributeId> DefaultOf(std::string_view op, std::string_view name, TableWriter& out) {
  if (IsAmong(name, {"base_dilations",
                     "collapsed_slice_dims",
                     "input_batching_dims",
                     "inserted_window_dims",
                     "known_expanding_dimensions",
                     "known_nonexpanding_dimensions",
                     "lhs_batching_dimensions",
                     "lhs_contracting_dimensions",
                     "lhs_dilation",
                     "offset_dims",
                     "operand_batching_dims",
                     "padding",
                     "rhs_batching_dimensions",
                     "rhs_contracting_dimensions",
                     "rhs_dilation",
                     "scatter_dims_to_operand_dims",
                     "scatter_indices_batching_dims",
                     "start_index_map",
                     "start_indices_batching_dims",
                     "update_window_dims",
                     "window_dilations",
                     "window_reversal",
                     "window_strides"}) ||
      (name == "source_target_pairs" && op != "stablehlo.collective_permute")) {
    return out.Integers({});
  }
  if (IsAmong(name,
              {"channel_id", "channel_type", "compare_type", "has_dynamic_root", "has_side_effect",
               "index_vector_dim", "indices_are_sorted", "is_host_transfer", "is_stable",
               "unique_indices", "use_global_device_ids", "version"}) ||
      (name == "lower" && op == "stablehlo.cholesky")) {
    return out.Integer(0);
  }
  if (IsAmong(name,
              {"arg_attrs", "called_computations", "operand_layouts", "output_operand_aliases",
               "precision_config", "res_attrs", "result_layouts", "result_tilings"})) {
    return out.Array({});
  }
  // The parts of a dot's algorithm.
  if (IsAmong(name, {"accumulation_type", "allow_imprecise_accumulation", "lhs_component_count",
                     "lhs_precision_type", "num_primitive_operations", "rhs_component_count",
                     "rhs_precision_type"})) {
    return out.Type(out.PlainType(kVhloNone));
  }
  if (name == "backend_config" || name == "sym_visibility") return out.String("");
  if (name == "composite_attributes") return out.Dictionary({});
  if (name == "api_version") return out.Integer(1);
  if (name == "dimension" && op == "stablehlo.sort") return out.Integer(-1);
  return std::nullopt;
}

// Whether an op may have an attribute that its rule does not read. Any other is refused, since it
// is either misspelt or newer than the rule, and may be meant to change the result.
bool MayBeExtra(std::string_view op, std::string_view name) {
  const bool belongs_to_a_dialect = name.find('.') != std::string_view::npos;
  return belongs_to_a_dialect || !op.starts_with("stablehlo.") ||
         IsAmong(op, {"stablehlo.composite", "stablehlo.custom_call"}) ||
         IsAmong(name, {"channel_type", "result_accuracy", "result_layout", "xla_shape"}) ||
         (op == "stablehlo.map" && name == "dimensions");
}

std::optional<AttributeId> TakeAttribute(NamedAttributes& attributes, std::string_view name) {
  const auto found = std::ranges::find(attributes, name, &NamedAttribute::name);
  if (found == attributes.end()) return std::nullopt;
  const AttributeId value = found->value;
  attributes.erase(found);
  return value;
}

}  // namespace

OpSchema SchemaOf(std::string_view name, Lexer& in, Lexer::Position where) {
  if (name == "builtin.module") return kModuleSchema;
  if (name == "sdy.mesh") return {{"sdy", "mesh"}, ""};
  if (name == "func.func") return {{"vhlo", "func_v1"}, kFunctionProperties};
  if (name == "func.return" || name == "stablehlo.return") return {{"vhlo", "return_v1"}, ""};
  const size_t dot = name.find('.');
  if (dot == std::string_view::npos) {
    in.Fail(where, absl::StrCat("expected an op, got '", Excerpt(name), "'"));
    return {};
  }
  OperationName parts = {name.substr(0, dot), name.substr(dot + 1)};
  if (parts.dialect == "vhlo") in.Refuse(where, "the text of VHLO, rather than of StableHLO,");
  if (parts.dialect == "stablehlo" || name == "func.call") parts.dialect = "vhlo";
  if (const std::optional<OpSchema> schema = FindNewestOp(parts)) return *schema;
  in.Refuse(where, absl::StrCat(Excerpt(name), ": ", WhatIsLacking(parts)));
  return {};
}

void StoreAttributes(const OpSchema& schema, NamedAttributes attributes, Operation& op,
                     TableWriter& out, Lexer& in, Lexer::Position where) {
  const std::string_view op_name = op.written.name;
  op.name = schema.name;
  std::string properties;
  if (schema.name == kModuleSchema.name) {
    // A module's name is optional, which the lowest bit tells.
    const std::optional<AttributeId> name = TakeAttribute(attributes, "sym_name");
    if (name) AppendUnsigned(static_cast<uint64_t>(*name) << 1 | 1, properties);
  }
  for (const absl::string_view part :
       absl::StrSplit(AbslView(schema.properties), ' ', absl::SkipEmpty())) {
    const std::string_view name(part.data(), part.size());
    std::optional<AttributeId> value = TakeAttribute(attributes, name);
    if (!value) value = DefaultOf(op_name, name, out);
    if (!value) {
      return in.Fail(where, absl::StrCat(Excerpt(op_name), " lacks the attribute '", part, "'"));
    }
    AppendUnsigned(static_cast<uint64_t>(*value), properties);
  }
  for (const NamedAttribute& extra : attributes) {
    if (MayBeExtra(op_name, extra.name)) continue;
    return in.Fail(where,
                   absl::StrCat(Excerpt(op_name), " has no attribute '", Excerpt(extra.name), "'"));
  }
  if (!properties.empty()) op.properties = out.Keep(std::move(properties));
  if (!attributes.empty()) op.extras = out.Dictionary(attributes);
}

}  // namespace tensord::hlo::stablehlo
