// Turns an artifact's functions and regions into computations.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/functional/function_ref.h>

#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "hlo/builder/builder.h"
#include "hlo/import/stablehlo/known_values.h"
#include "hlo/import/stablehlo/tables.h"

namespace tensord::hlo::stablehlo {

using Ops = std::vector<Op>;

// An op's own attributes, by name.
class Properties {
 public:
  // `names` lists them all in alphabetical order, as they are stored, separated by spaces.
  Properties(const Operation& operation, std::string_view names, Reading& reading);

  // Another version of the op may lack the attribute.
  std::optional<AttributeId> Find(std::string_view name) const;
  AttributeId operator[](std::string_view name) const;

 private:
  std::vector<std::pair<std::string_view, AttributeId>> entries_;
};

inline constexpr std::string_view kFunctionProperties =
    "arg_attrs function_type res_attrs sym_name sym_visibility";
Properties FunctionProperties(const Operation& function, Reading& reading);

// A computation under construction, and what it holds for each of the artifact's values.
struct Scope {
  Builder b;
  absl::flat_hash_map<ValueId, Op> values = {};

  void Bind(const std::vector<ValueId>& ids, std::span<const Op> ops);
  // The one value itself, or else a tuple.
  Op Pack(const Ops& ops) { return ops.size() == 1 ? ops[0] : b.Tuple(ops); }
  Ops Elements(Op tuple, size_t count);
};

// After an error it still gives well-formed computations, which are then thrown away.
class Translator {
 public:
  Translator(const Region& module_body, Tables& tables, Reading& reading, Module& module);

  Tables& tables() const { return tables_; }
  Reading& reading() const { return reading_; }

  // From now on sizes may be open, and known values are followed through the program.
  void StartSpecializing() { is_specializing_ = true; }
  bool is_specializing() const { return is_specializing_; }

  // Null, and an error, if there is none.
  const Operation* FindFunction(std::string_view name);
  // Translates it when it is first asked for.
  Computation* Function(std::string_view name);
  // While specialising, there is a translation for each list of shapes and known values.
  Computation* FunctionFor(std::string_view name, const Ops& arguments);
  // A new translation, on the values that `make_arguments` gives.
  Computation* FunctionOn(std::string_view name, absl::FunctionRef<Ops(Builder&)> make_arguments);
  // For a region that cannot be given outer values: a combiner or a comparator.
  Computation* ClosedRegion(const Region& region, std::string name);

  Scope NewScope(std::string name) { return {Builder(module_, std::move(name))}; }
  // Translates the region's ops into the scope, and gives what it returns.
  Ops Body(const Region& region, std::span<const Op> arguments, Scope& scope);
  Computation* Finish(Scope& scope, Op root);

  // The outer values that these regions must be passed. They make their own small constants.
  std::vector<ValueId> ValuesToPass(std::span<const Region> regions) const;
  Ops Use(const std::vector<ValueId>& values, Scope& scope);

 private:
  Ops StatedParameters(const Region& region, Builder& b);
  void Define(ValueId value, Op op, Scope& scope);
  Op Lookup(ValueId value, Scope& scope);
  void Translate(const Operation& operation, Scope& scope);

  Tables& tables_;
  Reading& reading_;
  Module& module_;
  std::map<std::string_view, const Operation*> functions_;
  // By name, and by a description of the arguments if it is specialised for them.
  std::map<std::pair<std::string_view, std::string>, Computation*> translated_;
  std::set<std::string_view> in_progress_;
  absl::flat_hash_map<ValueId, Op> constants_;
  int64_t depth_ = 0;
  bool is_specializing_ = false;
  bool error_is_located_ = false;
};

}  // namespace tensord::hlo::stablehlo
