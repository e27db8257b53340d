// What the attributes of `main` say about a program's arguments and results.
#pragma once

#include "hlo/import/stablehlo/translator.h"

namespace tensord::hlo::stablehlo {

// Sets the module's donations, and the layouts of its entry, which was translated from `main`.
void ApplyEntryAttributes(const Operation& main, Tables& tables, Reading& reading, Module& module);

}  // namespace tensord::hlo::stablehlo
