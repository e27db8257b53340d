// Writes HLO text that the parser reads back.
#pragma once

#include <string>

#include "hlo/ir/module.h"

namespace tensord::hlo {

std::string ToText(const Module& module);

// A computation and those it calls, with positions for names and no origins: two computations have
// the same text exactly if they have the same instructions in the same order.
std::string CanonicalText(const Computation& computation);

}  // namespace tensord::hlo
