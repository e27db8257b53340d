#include "hlo/import/stablehlo_text/parser.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "hlo/ir/errors.h"

namespace tensord::hlo::stablehlo {
namespace {

constexpr OperationName kModuleOp = {"builtin", "module"};

// The pretty form leaves out the dialect of a few ops.
std::string_view FullOpName(std::string_view name) {
  if (name == "module") return "builtin.module";
  if (name == "return") return "func.return";
  return name == "call" ? "func.call" : name;
}

// In the words of HLO, as other messages have it.
std::string TypeText(TypeId type, const Bytecode& bytecode, const ProgramLimits& limits) {
  Reading reading(limits);
  const Shape shape = Tables(bytecode, reading).ShapeOf(type);
  return reading.ok() ? Excerpt(shape) : "an unsupported type";
}

}  // namespace

absl::StatusOr<const Bytecode*> MlirParser::Parse() {
  Region body;
  while (in_.bytes_left() > 0) {
    const Position start = in_.position();
    if (in_.Peek() == '#') {
      attributes_.ReadAlias();
    } else if (in_.Peek() == '!') {
      types_.ReadAlias();
    } else if (in_.rest().starts_with("{-#")) {  // Resources. A constant that uses one is refused.
      in_.Expect('{');
      in_.SkipToClose();
    } else {
      body.operations.push_back(ReadOperation());
      if (in_module_ && body.operations.size() > 1) {
        in_.Fail(start, "expected one module, and nothing beside it");
      }
    }
  }
  if (!in_.ok()) return in_.status();
  Operation& top = out_.bytecode().top;
  if (in_module_) {
    top = std::move(body.operations[0]);
  } else {  // Functions may stand by themselves.
    top.name = kModuleOp;
    top.regions.push_back(std::move(body));
  }
  return &out_.bytecode();
}

Operation MlirParser::ReadOperation() {
  const Position start = in_.position();
  std::vector<std::pair<std::string_view, int64_t>> result_names;
  int64_t named_count = 0;
  if (in_.Peek() == '%') {
    for (bool first = true; in_.More('=', first);) {
      const std::string_view name = in_.NameAfter('%');
      const int64_t count = in_.Consume(':') ? in_.Integer() : 1;
      if (count < 1 || count > INT32_MAX) in_.Fail(start, "the number of results is out of range");
      if (!in_.ok()) return {};
      in_.Spend(1);
      result_names.emplace_back(name, count);
      named_count += count;
    }
  }
  const bool is_generic = in_.Peek() == '"';
  const std::string_view name = is_generic ? in_.RawString() : FullOpName(in_.Word());
  if (name.empty()) in_.FailExpecting("an op");
  Draft draft = StartOperation(start, name);
  if (is_generic) {
    ReadGenericOp(draft);
  } else {
    ReadPrettyOp(draft);
  }
  if (const std::optional<AttributeId> location = attributes_.ReadOptionalLocation()) {
    draft.op.location = *location;
    if (draft.region_is_implied) draft.op.regions[0].operations[0].location = *location;
  }
  Operation op = FinishOperation(std::move(draft));

  if (named_count != 0 && named_count != std::ssize(op.result_types)) {
    in_.Fail(start, absl::StrCat("results of ", Excerpt(name), ": ", named_count,
                                 " are named, but its type has ", op.result_types.size()));
  }
  ValueId next = op.first_result;
  for (const auto& [result_name, count] : result_names) {
    NameValues(result_name, {next, count});
    next += count;
  }
  return op;
}

MlirParser::Draft MlirParser::StartOperation(Position start, std::string_view name) {
  if (const int64_t limit = in_.limits().max_instructions; ++operation_count_ > limit) {
    in_.Fail(start, LimitError("the number of operations", "max-instructions", limit));
  }
  Draft draft{.start = start, .schema = SchemaOf(name, in_, start)};
  const Origin origin = in_.OriginOf(start);
  draft.op.written = {name, origin.line, origin.column};
  draft.op.location = out_.Opaque();
  if (draft.schema.name == kModuleOp) {
    if (depth_ > 0) in_.Refuse(start, "a module inside another op");
    in_module_ = true;
  }
  return draft;
}

Operation MlirParser::FinishOperation(Draft draft) {
  SortAttributes(draft.attributes, in_, draft.start);
  if (!in_.ok()) return {};
  if (draft.name() == "func.func") CheckFunction(draft);
  StoreAttributes(draft.schema, std::move(draft.attributes), draft.op, out_, in_, draft.start);
  draft.op.first_result = NewValues(draft.op.result_types);
  return std::move(draft.op);
}

void MlirParser::CheckFunction(const Draft& function) {
  const std::vector<Region>& regions = function.op.regions;
  if (regions.size() != 1 || regions[0].operations.empty() ||
      regions[0].operations.back().name.name != "return_v1") {
    return in_.Fail(function.start, "the function does not end in a return");
  }
  std::vector<TypeId> returned;
  for (const ValueId value : regions[0].operations.back().operands) {
    returned.push_back(value_types_[value]);
  }
  const AttributeId actual = out_.Type(out_.FunctionType(regions[0].argument_types, returned));
  for (const auto& [name, value] : function.attributes) {
    if (name == "function_type" && value != actual) {
      in_.Fail(function.start, "the function takes or returns other types than it declares");
    }
    if (name == "sym_name" && !function_names_.insert(value).second) {
      in_.Fail(function.start, "an earlier function has the same name");
    }
  }
}

// "(operands) <{properties}> ({regions}) {attributes} : signature".
void MlirParser::ReadGenericOp(Draft& draft) {
  in_.Expect('(');
  for (bool first = true; in_.More(')', first);) draft.op.operands.push_back(ReadOperand());
  if (in_.Peek() == '[') in_.Refuse(in_.position(), "a branch between blocks");
  if (in_.Consume('<')) {
    attributes_.ReadEntries(draft.attributes);
    in_.Expect('>');
  }
  if (in_.Consume('(')) {
    for (bool first = true; in_.More(')', first);) draft.op.regions.push_back(ReadRegion({}));
  }
  if (in_.Peek() == '{') attributes_.ReadEntries(draft.attributes);
  in_.Expect(':');
  ReadSignature(draft);
}

Region MlirParser::ReadRegion(std::vector<Argument> arguments) {
  Region region;
  in_.Spend(1);
  // The module's own region does not count.
  if (!in_.RequireDepth(depth_ + (in_module_ ? 0 : 1), "regions")) return region;
  in_.Expect('{');
  if (arguments.empty() && in_.Peek() == '^') {
    in_.NameAfter('^');
    if (in_.Consume('(')) {
      for (bool first = true; in_.More(')', first);) arguments.push_back(ReadArgument());
    }
    in_.Expect(':');
  }
  const size_t outer_names = visible_names_.size();
  for (const Argument& argument : arguments) region.argument_types.push_back(argument.type);
  ValueId next = region.first_argument = NewValues(region.argument_types);
  for (const Argument& argument : arguments) NameValues(argument.name, {next++, 1});

  ++depth_;
  while (in_.ok() && !in_.Consume('}')) {
    if (in_.Peek() == '^') in_.Refuse(in_.position(), "a region of several blocks");
    region.operations.push_back(ReadOperation());
  }
  --depth_;

  for (; visible_names_.size() > outer_names; visible_names_.pop_back()) {
    visible_values_.erase(visible_names_.back());
  }
  Reading reading(in_.limits());
  FindCaptures(region, reading);
  in_.Spend(std::ssize(region.captures));
  return region;
}

MlirParser::Argument MlirParser::ReadArgument() {
  in_.Spend(1);
  const std::string_view name = in_.NameAfter('%');
  in_.Expect(':');
  const TypeId type = types_.Read();
  attributes_.ReadOptionalLocation();
  return {name, type};
}

ValueId MlirParser::ReadOperand() {
  const Position start = in_.position();
  const std::string_view name = in_.NameAfter('%');
  const int64_t index = in_.Consume('#') ? in_.Integer() : 0;
  const auto found = visible_values_.find(name);
  if (found == visible_values_.end()) {
    in_.Fail(start, absl::StrCat("'%", Excerpt(name), "' is not defined before this use"));
    return 0;
  }
  if (index < 0 || index >= found->second.count) {
    in_.Fail(start, absl::StrCat("'%", Excerpt(name), "' has no result ", index));
    return 0;
  }
  return found->second.first + index;
}

void MlirParser::RequireOperandTypes(const Draft& draft, const std::vector<TypeId>& types) {
  const std::vector<ValueId>& operands = draft.op.operands;
  if (types.size() != operands.size()) {
    in_.Fail(draft.start, absl::StrCat(Excerpt(draft.name()), " has ", operands.size(),
                                       " operands, but types for ", types.size()));
  }
  for (size_t i = 0; i < operands.size() && in_.ok(); ++i) {
    const TypeId actual = value_types_[operands[i]];
    if (actual == types[i]) continue;
    in_.Fail(draft.start, absl::StrCat(Excerpt(draft.name()), ": operand ", i, " is ",
                                       TypeText(actual, out_.bytecode(), in_.limits()),
                                       ", but its stated type is ",
                                       TypeText(types[i], out_.bytecode(), in_.limits())));
  }
}

void MlirParser::ReadSignature(Draft& draft) {
  Signature signature = types_.ReadSignature();
  RequireOperandTypes(draft, signature.inputs);
  draft.op.result_types = std::move(signature.results);
}

ValueId MlirParser::NewValues(const std::vector<TypeId>& types) {
  const ValueId first = std::ssize(value_types_);
  value_types_.insert(value_types_.end(), types.begin(), types.end());
  return first;
}

void MlirParser::NameValues(std::string_view name, ValueGroup values) {
  if (!in_.ok()) return;
  if (!visible_values_.emplace(name, values).second) {
    return in_.Fail(name.data() - 1, absl::StrCat("'%", Excerpt(name), "' is defined twice"));
  }
  visible_names_.push_back(name);
}

}  // namespace tensord::hlo::stablehlo
