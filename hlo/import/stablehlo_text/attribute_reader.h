// Reads MLIR's attributes and locations.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <optional>
#include <string_view>

#include "hlo/import/stablehlo_text/type_reader.h"

namespace tensord::hlo::stablehlo {

// Sorts by name, as MLIR keeps them. A name that is there twice is an error at `where`.
void SortAttributes(NamedAttributes& attributes, Lexer& in, Lexer::Position where);

// Errors go to the lexer.
class AttributeReader {
 public:
  AttributeReader(Lexer& in, TableWriter& out, TypeReader& types)
      : in_(in), out_(out), types_(types) {}

  // Appends the entries of "{name = value, ...}". StableHLO groups some of an op's attributes, as
  // in
  // "#stablehlo.gather<...>", where VHLO does not: such a group gives an entry for each field.
  void ReadEntries(NamedAttributes& entries) { ReadEntries(entries, 0); }
  AttributeId ReadDictionary() { return ReadDictionary(0); }
  // "dense<...> : type".
  std::pair<AttributeId, TypeId> ReadConstant();
  // "loc(...)", if that is next. Only the names in it are kept.
  std::optional<AttributeId> ReadOptionalLocation();
  // "#name = attribute". A location may be used before this defines it.
  void ReadAlias();

 private:
  AttributeId Read(int64_t depth);
  void ReadEntries(NamedAttributes& entries, int64_t depth);
  AttributeId ReadDictionary(int64_t depth);
  AttributeId ReadNumber();
  AttributeId ReadDenseArray();
  AttributeId ReadDialectAttributeOrAlias();
  AttributeId ReadLocationToClose(int64_t depth);
  AttributeId LocationAlias(std::string_view name);

  Lexer& in_;
  TableWriter& out_;
  TypeReader& types_;
  absl::flat_hash_map<std::string_view, AttributeId> aliases_;
  absl::flat_hash_map<std::string_view, AttributeId> location_aliases_;
};

}  // namespace tensord::hlo::stablehlo
