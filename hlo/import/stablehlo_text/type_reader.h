// Reads MLIR's types.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <optional>
#include <string_view>
#include <vector>

#include "hlo/import/stablehlo_text/lexer.h"
#include "hlo/import/stablehlo_text/table_writer.h"

namespace tensord::hlo::stablehlo {

// "(inputs) -> results".
struct Signature {
  std::vector<TypeId> inputs;
  std::vector<TypeId> results;
};

// The type that MLIR spells "f32", "i8" or "ui8", if it is one of ours.
std::optional<ElementType> FindScalarType(std::string_view name);

// Errors go to the lexer.
class TypeReader {
 public:
  TypeReader(Lexer& in, TableWriter& out) : in_(in), out_(out) {}

  TypeId Read() { return Read(0); }
  // One type or more, with commas between them.
  std::vector<TypeId> ReadList();
  // What follows an arrow: one type, or any number in parentheses.
  std::vector<TypeId> ReadResults();
  Signature ReadSignature();
  // "!name = type".
  void ReadAlias();

 private:
  TypeId Read(int64_t depth);
  std::vector<TypeId> ReadUntil(char close, int64_t depth);
  TypeId ReadTensor();
  TypeId ReadScalar();
  TypeId ReadDialectTypeOrAlias();

  Lexer& in_;
  TableWriter& out_;
  absl::flat_hash_map<std::string_view, TypeId> aliases_;
};

}  // namespace tensord::hlo::stablehlo
