// Reads numbers and the elements of constants. Errors go to the lexer.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "hlo/import/stablehlo_text/lexer.h"
#include "tensord/shape.h"

namespace tensord::hlo::stablehlo {

// The bits of a number that was read as `word`, which still points into the text. A float may be
// given by its bits, as "0x7FC00000". `type` is not complex.
uint64_t NumberBits(Lexer& in, std::string_view word, ElementType type);

// Reads what is inside "dense<...>", and gives the bytes that an artifact would have: every element
// in row-major order, or a single one that stands for all.
std::string ReadDenseElements(Lexer& in, const Shape& shape);

// Fails at a constant whose values are not in place: one that the printer left out, or that is kept
// in another form.
void RefuseAbsentConstant(Lexer& in);

}  // namespace tensord::hlo::stablehlo
