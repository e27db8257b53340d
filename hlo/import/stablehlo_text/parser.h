// Parses StableHLO text into the form that ParseBytecode gives for an artifact.
//
// MLIR can print any op in a generic form, and most also in a pretty form of their own:
//   %1 = "stablehlo.reverse"(%0) <{dimensions = array<i64: 1>}> : (tensor<2x3xf32>) ->
//   tensor<2x3xf32> %1 = stablehlo.reverse %0, dims = [1] : tensor<2x3xf32>
// Either fills a Draft, which is then checked and stored.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>
#include <absl/status/statusor.h>

#include <string_view>
#include <vector>

#include "hlo/import/stablehlo_text/attribute_reader.h"
#include "hlo/import/stablehlo_text/properties.h"

namespace tensord::hlo::stablehlo {

class MlirParser {
 public:
  MlirParser(std::string_view text, const ProgramLimits& limits) : in_(text, limits) {}

  // Call it once. The result points into the parser and into the text.
  absl::StatusOr<const Bytecode*> Parse();

 private:
  using Position = Lexer::Position;

  // An operation that is being read.
  struct Draft {
    Position start;
    OpSchema schema;
    Operation op;
    NamedAttributes attributes;
    bool region_is_implied = false;  // By "applies", so that the text has no location for its op.

    std::string_view name() const { return op.written.name; }
  };
  struct Argument {
    std::string_view name;
    TypeId type;
  };
  // The values that one name stands for: "%0:2" defines "%0#0" and "%0#1".
  struct ValueGroup {
    ValueId first;
    int64_t count;
  };

  // In parser.cc: what all ops share, and the generic form.
  Operation ReadOperation();
  Draft StartOperation(Position start, std::string_view name);
  Operation FinishOperation(Draft draft);
  void CheckFunction(const Draft& function);
  void ReadGenericOp(Draft& draft);
  // The arguments are those that the op has declared; otherwise a block's label may declare them.
  Region ReadRegion(std::vector<Argument> arguments);
  // "%name: type". Skips a location after it.
  Argument ReadArgument();
  ValueId ReadOperand();
  // Checks the operands against these types.
  void RequireOperandTypes(const Draft& draft, const std::vector<TypeId>& types);
  void ReadSignature(Draft& draft);
  // Gives the first of the new values.
  ValueId NewValues(const std::vector<TypeId>& types);
  void NameValues(std::string_view name, ValueGroup values);

  // In pretty_ops.cc: the pretty forms that are a list of operands and attributes, and then types.
  void ReadPrettyOp(Draft& draft);
  void ReadClauses(Draft& draft, char close);
  void ReadKeywordClause(Draft& draft);
  void ReadSliceRanges(Draft& draft);
  void ReadPrettyTypes(Draft& draft);

  // In pretty_regions.cc: the pretty forms that have regions.
  void ReadModule(Draft& draft);
  void ReadFunction(Draft& draft);
  void ReadWhile(Draft& draft);
  void ReadReduce(Draft& draft);
  Region ImpliedReducer(Position start, std::string_view combiner, TypeId type);

  Lexer in_;
  TableWriter out_{in_};
  TypeReader types_{in_, out_};
  AttributeReader attributes_{in_, out_, types_};

  std::vector<TypeId> value_types_;  // By ValueId.
  absl::flat_hash_map<std::string_view, ValueGroup> visible_values_;
  std::vector<std::string_view> visible_names_;  // In the order of their definition.
  absl::flat_hash_set<AttributeId> function_names_;
  int64_t operation_count_ = 0;
  int64_t depth_ = 0;  // Of regions.
  bool in_module_ = false;
};

}  // namespace tensord::hlo::stablehlo
