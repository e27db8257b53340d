// Turns an op's name and attributes, as text has them, into those of its newest version in VHLO.
// Errors go to the lexer, at `where`.
#pragma once

#include <string_view>

#include "hlo/import/stablehlo/op_rules.h"
#include "hlo/import/stablehlo_text/table_writer.h"

namespace tensord::hlo::stablehlo {

// Takes a name such as "stablehlo.add", and refuses an op that cannot be translated.
OpSchema SchemaOf(std::string_view name, Lexer& in, Lexer::Position where);

// Sets the op's name, properties and extras. Text leaves out attributes that have their default
// value, and VHLO does not. `attributes` are sorted.
void StoreAttributes(const OpSchema& schema, NamedAttributes attributes, Operation& op,
                     TableWriter& out, Lexer& in, Lexer::Position where);

}  // namespace tensord::hlo::stablehlo
