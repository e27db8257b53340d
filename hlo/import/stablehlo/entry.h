// The function `main`: its arguments' sizes, its layouts and its donations.
#pragma once

#include "hlo/import/stablehlo/specialization.h"
#include "hlo/import/stablehlo/translator.h"

namespace tensord::hlo::stablehlo {

void TranslateEntry(const Specialization& choice, Translator& translator, Module& module);

}  // namespace tensord::hlo::stablehlo
