// Reads the attributes that StableHLO adds to MLIR's: enumerations, and groups of named fields.
// Errors go to the lexer.
#pragma once

#include <string_view>

#include "hlo/import/stablehlo_text/type_reader.h"

namespace tensord::hlo::stablehlo {

bool IsEnumeration(std::string_view name);
// Reads a value, such as "LT", of an enumeration, such as "comparison_direction".
AttributeId ReadEnumerator(Lexer& in, TableWriter& out, std::string_view enumeration);

// These append an attribute for each field, under its name in VHLO.

// A group such as "#stablehlo.gather<...>". False, with nothing read, if something else is next.
bool ReadOptionalGroup(Lexer& in, TableWriter& out, TypeReader& types, NamedAttributes& fields);
// "name = value, ...>".
void ReadFieldsToClose(Lexer& in, TableWriter& out, TypeReader& types, NamedAttributes& fields);
// "[b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]".
void ReadConvolutionLabels(Lexer& in, TableWriter& out, NamedAttributes& fields);
// "{stride = [2, 2], pad = [[0, 1], [0, 1]], ...}".
void ReadConvolutionWindow(Lexer& in, TableWriter& out, NamedAttributes& fields);

}  // namespace tensord::hlo::stablehlo
