#include "hlo/import/stablehlo/translator.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include <algorithm>

#include "hlo/import/stablehlo/op_rules.h"
#include "hlo/ir/errors.h"

namespace tensord::hlo::stablehlo {
namespace {

constexpr OperationName kFunctionOp = {"vhlo", "func_v1"};
constexpr OperationName kReturnOp = {"vhlo", "return_v1"};
constexpr OperationName kTupleElementOp = {"vhlo", "get_tuple_element_v1"};

constexpr int64_t kSpecializedOpCost = 8;

bool IsConstantOrSplat(Op op) {
  if (op->opcode == Opcode::kBroadcast && op->operand(0)->rank() == 0) op = op->operand(0);
  return op->opcode == Opcode::kConstant;
}

Op CopyConstant(Op op, Builder& b) {
  if (op->opcode == Opcode::kConstant) return b.Constant(op->get<Literal>());
  return b.Broadcast(CopyConstant(op->operand(0), b), op->dims(), {});
}

int64_t NestedElementCount(const Shape& shape) {
  int64_t count = 0;
  for (const Shape& element : shape.elements()) count += 1 + NestedElementCount(element);
  return count;
}

// "line 3, column 7: ", or nothing for an artifact.
std::string PositionText(const Operation& operation) {
  const WrittenAt& at = operation.written;
  return at.line == 0 ? "" : absl::StrFormat("line %d, column %d: ", at.line, at.column);
}

std::string NameText(const Operation& operation) {
  if (operation.written.line != 0) return Excerpt(operation.written.name);
  return absl::StrCat(Excerpt(operation.name.dialect), ".", Excerpt(operation.name.name));
}

}  // namespace

Properties::Properties(const Operation& operation, std::string_view names, Reading& reading) {
  Cursor in(operation.properties, reading);
  while (!names.empty()) {
    const std::string_view name = names.substr(0, names.find(' '));
    entries_.emplace_back(name, AttributeId{in.Unsigned()});
    names.remove_prefix(std::min(name.size() + 1, names.size()));
  }
  reading.Require(entries_.empty() || !in.more(), "an op has too many attributes");
}

std::optional<AttributeId> Properties::Find(std::string_view name) const {
  for (const auto& [candidate, id] : entries_) {
    if (candidate == name) return id;
  }
  return std::nullopt;
}

AttributeId Properties::operator[](std::string_view name) const {
  return Find(name).value_or(AttributeId{UINT64_MAX});
}

Properties FunctionProperties(const Operation& function, Reading& reading) {
  return {function, kFunctionProperties, reading};
}

void Scope::Bind(const std::vector<ValueId>& ids, std::span<const Op> ops) {
  for (size_t i = 0; i < ids.size(); ++i) values[ids[i]] = ops[i];
}

Ops Scope::Elements(Op tuple, size_t count) {
  Ops elements(count);
  for (size_t i = 0; i < count; ++i) elements[i] = b.Element(tuple, i);
  return elements;
}

Translator::Translator(const Region& module_body, Tables& tables, Reading& reading, Module& module)
    : tables_(tables), reading_(reading), module_(module) {
  for (const Operation& operation : module_body.operations) {
    if (operation.name != kFunctionOp) continue;  // Such as sdy.mesh.
    if (!reading.Require(operation.regions.size() == 1, "a function has no body")) break;
    functions_[tables.String(FunctionProperties(operation, reading)["sym_name"])] = &operation;
  }
}

const Operation* Translator::FindFunction(std::string_view name) {
  if (const auto found = functions_.find(name); found != functions_.end()) return found->second;
  reading_.Update(
      absl::InvalidArgumentError(absl::StrCat("there is no function '", Excerpt(name), "'")));
  return nullptr;
}

Computation* Translator::Function(std::string_view name) {
  Computation*& translation = translated_[{name, ""}];
  if (translation != nullptr) return translation;
  return translation = FunctionOn(
             name, [&](Builder& b) { return StatedParameters(FindFunction(name)->regions[0], b); });
}

Computation* Translator::FunctionFor(std::string_view name, const Ops& arguments) {
  if (!is_specializing_) return Function(name);
  std::string description;
  for (Op argument : arguments) {
    absl::StrAppend(&description, argument->shape.ToString(), "=",
                    IsKnown(argument) ? absl::StrJoin(*KnownIntegers(argument), ",") : "", ";");
  }
  reading_.Spend(std::ssize(description) / 8);
  Computation*& translation = translated_[{name, std::move(description)}];
  if (translation != nullptr) return translation;
  return translation = FunctionOn(name, [&](Builder& b) {
           Ops inside;
           for (Op argument : arguments) {
             Op parameter = b.Parameter(argument->shape);
             inside.push_back(IsKnown(argument) ? CopyConstant(argument, b) : parameter);
           }
           return inside;
         });
}

Computation* Translator::FunctionOn(std::string_view name,
                                    absl::FunctionRef<Ops(Builder&)> make_arguments) {
  if (!in_progress_.insert(name).second) {
    reading_.Refuse(absl::StrCat("the recursive call of '", Excerpt(name), "'"));
  }
  const Operation* function = FindFunction(name);
  if (!reading_.ok()) return ClosedRegion({}, "");
  Scope scope = NewScope(std::string(name));
  const Ops arguments = make_arguments(scope.b);
  Computation* translation =
      Finish(scope, scope.Pack(Body(function->regions[0], arguments, scope)));
  in_progress_.erase(name);
  if (!reading_.ok() && function->written.line != 0 && !std::exchange(error_is_located_, true)) {
    reading_.AddContext(PositionText(*function), absl::StrCat("function '", Excerpt(name), "'"));
  }
  return translation;
}

Ops Translator::StatedParameters(const Region& region, Builder& b) {
  Ops parameters;
  for (const TypeId type : region.argument_types) {
    if (reading_.ok()) parameters.push_back(b.Parameter(tables_.ShapeOf(type)));
  }
  return parameters;
}

Computation* Translator::ClosedRegion(const Region& region, std::string name) {
  Scope scope = NewScope(std::move(name));
  const Ops arguments = StatedParameters(region, scope.b);
  return Finish(scope, scope.Pack(Body(region, arguments, scope)));
}

void Translator::Define(ValueId value, Op op, Scope& scope) {
  if (is_specializing_) op = Fold(op, scope.b);
  scope.values[value] = op;
  if (IsConstantOrSplat(op)) {
    constants_[value] = op;
  } else if (is_specializing_) {
    constants_.erase(value);  // It may have been one in another translation of its function.
  }
}

Ops Translator::Body(const Region& region, std::span<const Op> arguments, Scope& scope) {
  reading_.Require(!region.operations.empty() && region.operations.back().name == kReturnOp,
                   "a region or function does not end in a return");
  reading_.Require(arguments.size() == region.argument_types.size(),
                   "a region has the wrong number of arguments");
  reading_.RequireDepth(depth_ + 1, "calls");
  if (!reading_.ok()) return {};
  for (size_t i = 0; i < arguments.size(); ++i)
    Define(region.first_argument + i, arguments[i], scope);
  ++depth_;
  for (size_t i = 0; i + 1 < region.operations.size() && reading_.ok(); ++i) {
    Translate(region.operations[i], scope);
  }
  --depth_;
  return Use(region.operations.back().operands, scope);
}

Computation* Translator::Finish(Scope& scope, Op root) {
  reading_.Update(scope.b.status());
  return scope.b.Finish(root);
}

std::vector<ValueId> Translator::ValuesToPass(std::span<const Region> regions) const {
  std::vector<ValueId> values;
  for (const Region& region : regions) {
    for (const ValueId value : region.captures) {
      const auto constant = constants_.find(value);
      const bool is_small =
          constant != constants_.end() && (constant->second->opcode == Opcode::kBroadcast ||
                                           constant->second->shape.element_count() <= 1 ||
                                           (is_specializing_ && IsKnown(constant->second)));
      if (!is_small) values.push_back(value);
    }
  }
  std::ranges::sort(values);
  values.erase(std::ranges::unique(values).begin(), values.end());
  return values;
}

Ops Translator::Use(const std::vector<ValueId>& values, Scope& scope) {
  Ops ops;
  for (const ValueId value : values) {
    if (!reading_.ok()) return {};
    ops.push_back(Lookup(value, scope));
    reading_.Spend(NestedElementCount(ops.back()->shape));
  }
  return reading_.ok() ? ops : Ops();
}

Op Translator::Lookup(ValueId value, Scope& scope) {
  Op& op = scope.values[value];
  if (op != nullptr) return op;
  if (const auto constant = constants_.find(value); constant != constants_.end()) {
    return op = CopyConstant(constant->second, scope.b);
  }
  reading_.Refuse("a combiner or comparator that uses an outer value other than a constant");
  return op = scope.b.Tuple({});
}

void Translator::Translate(const Operation& operation, Scope& scope) {
  const std::string_view origin = tables_.LocationName(operation.location);
  scope.b.set_origin({operation.written.line, operation.written.column, std::string(origin)});
  // A function may be translated many times over.
  if (is_specializing_) reading_.Spend(kSpecializedOpCost);
  // Taking one element does not cost the whole tuple.
  Ops operands = operation.name == kTupleElementOp && operation.operands.size() == 1
                     ? Ops{Lookup(operation.operands[0], scope)}
                     : Use(operation.operands, scope);
  const Ops results = ApplyOpRule(operation, std::move(operands), *this, scope);
  if (!reading_.ok()) {
    if (std::exchange(error_is_located_, true)) return;
    reading_.AddContext(
        PositionText(operation),
        absl::StrFormat("%s in '%s'%s", NameText(operation), Excerpt(scope.b.computation().name),
                        origin.empty() ? "" : absl::StrCat(" (", Excerpt(origin), ")")));
    return;
  }
  for (size_t i = 0; i < results.size(); ++i) Define(operation.first_result + i, results[i], scope);
}

}  // namespace tensord::hlo::stablehlo
