// The part of MlirParser that reads the pretty form of ops with regions.
#include "hlo/import/stablehlo_text/parser.h"

namespace tensord::hlo::stablehlo {

// module @name attributes {...} { ... }
void MlirParser::ReadModule(Draft& draft) {
  if (in_.Peek() == '@') draft.attributes.push_back({"sym_name", out_.String(in_.Symbol())});
  if (in_.ConsumeWord("attributes")) attributes_.ReadEntries(draft.attributes);
  draft.op.regions.push_back(ReadRegion({}));
}

// func.func public @name(%x: type {...}, ...) -> (type {...}, ...) attributes {...} { ... }
void MlirParser::ReadFunction(Draft& draft) {
  const auto read_own_attributes = [&] {
    return in_.Peek() == '{' ? attributes_.ReadDictionary() : out_.Dictionary({});
  };
  if (const std::string_view word = in_.PeekWord();
      word == "public" || word == "private" || word == "nested") {
    draft.attributes.push_back({"sym_visibility", out_.String(in_.Word())});
  }
  draft.attributes.push_back({"sym_name", out_.String(in_.Symbol())});

  Signature signature;
  std::vector<Argument> arguments;
  std::vector<AttributeId> argument_attributes;
  in_.Expect('(');
  for (bool first = true; in_.More(')', first);) {
    signature.inputs.push_back(arguments.emplace_back(ReadArgument()).type);
    argument_attributes.push_back(read_own_attributes());
    attributes_.ReadOptionalLocation();
  }
  std::vector<AttributeId> result_attributes;
  if (in_.ConsumeArrow()) {
    if (in_.Consume('(')) {
      for (bool first = true; in_.More(')', first);) {
        signature.results.push_back(types_.Read());
        result_attributes.push_back(read_own_attributes());
      }
    } else {
      signature.results.push_back(types_.Read());
    }
  }
  draft.attributes.push_back({"arg_attrs", out_.Array(argument_attributes)});
  draft.attributes.push_back({"res_attrs", out_.Array(result_attributes)});
  draft.attributes.push_back(
      {"function_type", out_.Type(out_.FunctionType(signature.inputs, signature.results))});
  if (in_.ConsumeWord("attributes")) attributes_.ReadEntries(draft.attributes);
  draft.op.regions.push_back(ReadRegion(std::move(arguments)));
}

// stablehlo.while(%i = %start, ...) : type, ... attributes {...} cond { ... } do { ... }
void MlirParser::ReadWhile(Draft& draft) {
  std::vector<Argument> arguments;
  in_.Expect('(');
  for (bool first = true; in_.More(')', first);) {
    arguments.push_back({.name = in_.NameAfter('%')});
    in_.Expect('=');
    draft.op.operands.push_back(ReadOperand());
  }
  if (in_.Consume(':')) draft.op.result_types = types_.ReadList();
  RequireOperandTypes(draft, draft.op.result_types);
  if (!in_.ok()) return;
  for (size_t i = 0; i < arguments.size(); ++i) arguments[i].type = draft.op.result_types[i];
  if (in_.ConsumeWord("attributes")) attributes_.ReadEntries(draft.attributes);
  in_.ExpectWord("cond");
  draft.op.regions.push_back(ReadRegion(arguments));
  in_.ExpectWord("do");
  draft.op.regions.push_back(ReadRegion(std::move(arguments)));
}

// stablehlo.reduce(%x init: %zero) applies stablehlo.add across dimensions = [0] : signature
// stablehlo.reduce(%x init: %a), (%y init: %b) across dimensions = [0] : signature
//     reducer(%x0: type, %x1: type) (%y0: type, %y1: type) { ... }
void MlirParser::ReadReduce(Draft& draft) {
  std::vector<ValueId>& operands = draft.op.operands;
  std::vector<ValueId> initial_values;
  do {
    in_.Expect('(');
    operands.push_back(ReadOperand());
    in_.ExpectWord("init");
    in_.Expect(':');
    initial_values.push_back(ReadOperand());
    in_.Expect(')');
  } while (in_.Consume(','));
  operands.insert(operands.end(), initial_values.begin(), initial_values.end());

  const bool applies = in_.ConsumeWord("applies");
  const Position combiner_start = in_.position();
  const std::string_view combiner = applies ? in_.Word() : "";
  in_.ExpectWord("across");
  in_.ExpectWord("dimensions");
  in_.Expect('=');
  draft.attributes.push_back({"dimensions", out_.Integers(in_.BracketedIntegers())});
  if (in_.Peek() == '{') attributes_.ReadEntries(draft.attributes);
  in_.Expect(':');
  ReadSignature(draft);
  if (!in_.ok()) return;
  if (applies) {
    draft.op.regions.push_back(
        ImpliedReducer(combiner_start, combiner, value_types_[initial_values[0]]));
    draft.region_is_implied = true;
    return;
  }

  // The region takes the first of every pair, and then the second of every pair.
  std::vector<Argument> arguments;
  std::vector<Argument> seconds;
  in_.ExpectWord("reducer");
  while (in_.Consume('(')) {
    arguments.push_back(ReadArgument());
    in_.Expect(',');
    seconds.push_back(ReadArgument());
    in_.Expect(')');
  }
  arguments.insert(arguments.end(), seconds.begin(), seconds.end());
  draft.op.regions.push_back(ReadRegion(std::move(arguments)));
}

// A region that returns one op of its two arguments.
Region MlirParser::ImpliedReducer(Position start, std::string_view combiner, TypeId type) {
  Region region{.argument_types = {type, type}};
  region.first_argument = NewValues(region.argument_types);

  Draft combine = StartOperation(start, combiner);
  combine.op.operands = {region.first_argument, region.first_argument + 1};
  combine.op.result_types = {type};
  region.operations.push_back(FinishOperation(std::move(combine)));

  Draft give = StartOperation(start, "stablehlo.return");
  give.op.operands = {region.operations[0].first_result};
  region.operations.push_back(FinishOperation(std::move(give)));
  return region;
}

}  // namespace tensord::hlo::stablehlo
