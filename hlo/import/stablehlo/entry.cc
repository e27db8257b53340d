#include "hlo/import/stablehlo/entry.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include "core/base/status_macros.h"
#include "hlo/ir/errors.h"

namespace tensord::hlo::stablehlo {
namespace {

// The arguments or the results of `main`.
struct Values {
  std::vector<Shape> shapes;
  std::vector<AttributeId> dictionaries;  // One for each, or none.

  std::optional<AttributeId> Find(Tables& tables, size_t index, std::string_view name) const {
    return index < dictionaries.size() ? tables.Find(dictionaries[index], name) : std::nullopt;
  }

  // The number of each one's first leaf, and last the number of leaves.
  Dims FirstLeaves() const {
    Dims first = {0};
    for (const Shape& shape : shapes) first.push_back(first.back() + std::ssize(shape.Leaves()));
    return first;
  }
};

// A mode is "default", "auto", or a layout such as "{0,1}" or "{0,1:T(8,128)}".
absl::StatusOr<Shape> WithLayoutMode(const Shape& shape, std::string_view mode) {
  if (!shape.is_array() || mode == "default" || mode == "auto") return shape;
  absl::string_view order = AbslView(mode.substr(0, mode.find_first_of(":}")));
  bool valid = absl::ConsumePrefix(&order, "{");
  Layout layout;
  for (const absl::string_view axis : absl::StrSplit(order, ',', absl::SkipEmpty())) {
    valid = valid && absl::SimpleAtoi(axis, &layout.minor_to_major.emplace_back());
  }
  Shape result(shape.element_type(), shape.dims(), std::move(layout));
  TD_REQUIRE(valid && result.Validate().ok(), "mhlo.layout_mode '%s' is not a layout of %s",
             Excerpt(mode), Excerpt(shape));
  return result;
}

void ApplyLayoutModes(Values& values, Tables& tables, Reading& reading) {
  for (size_t i = 0; i < values.shapes.size() && reading.ok(); ++i) {
    const std::optional<AttributeId> mode = values.Find(tables, i, "mhlo.layout_mode");
    if (!mode) continue;
    const absl::StatusOr<Shape> shape = WithLayoutMode(values.shapes[i], tables.String(*mode));
    reading.Update(shape.status());
    if (shape.ok()) values.shapes[i] = *shape;
  }
}

std::vector<Donation> FindDonations(const Values& arguments, const Values& results, Tables& tables,
                                    Reading& reading) {
  const Dims first_argument = arguments.FirstLeaves();
  const Dims first_result = results.FirstLeaves();
  std::vector<Donation> donations;
  for (size_t i = 0; i < arguments.shapes.size(); ++i) {
    const std::optional<AttributeId> alias = arguments.Find(tables, i, "tf.aliasing_output");
    const std::optional<AttributeId> donor = arguments.Find(tables, i, "jax.buffer_donor");
    if (!alias && !(donor && tables.Integer(*donor) != 0)) continue;
    const uint64_t result = alias ? tables.Integer(*alias) : 0;
    if (!reading.Require(!alias || result < results.shapes.size(), "an alias names no result"))
      break;
    for (int64_t leaf = first_argument[i]; leaf < first_argument[i + 1]; ++leaf) {
      Donation& donation = donations.emplace_back(Donation{leaf});
      if (alias) donation.result = first_result[result] + leaf - first_argument[i];
    }
  }
  return donations;
}

absl::StatusOr<Shape> WithGivenSizes(const Shape& pattern, const std::vector<Dims>& given,
                                     size_t index) {
  const std::string stated = absl::StrReplaceAll(Excerpt(pattern), {{absl::StrCat(kAnySize), "?"}});
  TD_REQUIRE(index < given.size(),
             "argument %d, %s, has symbolic sizes: give the arguments' sizes when you compile, as "
             "CompileOptions::argument_sizes or with tensorctl's --argument-sizes",
             index, stated);
  Shape shape(pattern.element_type(), given[index]);
  TD_REQUIRE(Fits(shape, pattern), "argument %d: expected %s, got the sizes %s", index, stated,
             Excerpt(given[index]));
  TD_RETURN_IF_ERROR(shape.Validate());
  return shape;
}

// An export for several platforms takes the number of one of them first.
bool TakesPlatformIndex(const Values& arguments, Tables& tables) {
  const std::optional<AttributeId> name = arguments.Find(tables, 0, "jax.global_constant");
  return name && tables.String(*name) == "_platform_index";
}

Ops MakeArguments(const Region& body, const Specialization& choice, bool takes_platform_index,
                  Translator& translator, Builder& b) {
  Ops arguments;
  size_t leaves = 0;
  for (const TypeId type : body.argument_types) {
    absl::StatusOr<Shape> shape = translator.tables().PatternOf(type);
    if (!translator.reading().ok()) break;
    if (takes_platform_index && arguments.empty()) {
      translator.StartSpecializing();
      arguments.push_back(b.IntegerSplat(shape->element_type(), choice.platform_index));
      continue;
    }
    if (HasOpenSizes(*shape)) {
      translator.StartSpecializing();
      shape = WithGivenSizes(*shape, choice.argument_sizes, leaves);
    }
    translator.reading().Update(shape.status());
    if (!shape.ok()) break;
    leaves += shape->Leaves().size();
    arguments.push_back(b.Parameter(*shape));
  }
  return arguments;
}

}  // namespace

void TranslateEntry(const Specialization& choice, Translator& translator, Module& module) {
  Tables& tables = translator.tables();
  Reading& reading = translator.reading();
  if (translator.FindFunction("main") == nullptr) return;
  const Operation& main = *translator.FindFunction("main");
  const Properties properties = FunctionProperties(main, reading);
  Values arguments{.dictionaries = tables.Array(properties["arg_attrs"])};
  const bool takes_platform_index = TakesPlatformIndex(arguments, tables);
  if (takes_platform_index) arguments.dictionaries.erase(arguments.dictionaries.begin());
  module.entry = translator.FunctionOn("main", [&](Builder& b) {
    return MakeArguments(main.regions[0], choice, takes_platform_index, translator, b);
  });
  if (!reading.ok()) return;

  Computation& entry = *module.entry;
  for (Op parameter : entry.parameters) arguments.shapes.push_back(parameter->shape);
  const bool single = main.regions[0].operations.back().operands.size() == 1;
  Values results{single ? std::vector{entry.root->shape} : entry.root->shape.elements(),
                 tables.Array(properties["res_attrs"])};

  ApplyLayoutModes(arguments, tables, reading);
  ApplyLayoutModes(results, tables, reading);
  for (size_t i = 0; i < entry.parameters.size(); ++i) {
    entry.parameters[i]->shape = arguments.shapes[i];
  }
  // The root may be a parameter, which keeps its own layout.
  const Shape result = single ? results.shapes[0] : Shape::Tuple(results.shapes);
  if (entry.root->opcode == Opcode::kParameter && entry.root->shape != result) {
    entry.root = Builder(module, entry).Make(Opcode::kCopy, {entry.root});
  }
  entry.root->shape = result;
  module.donations = FindDonations(arguments, results, tables, reading);
}

}  // namespace tensord::hlo::stablehlo
