// Translates StableHLO text, in MLIR's pretty or generic form, to HLO.
#pragma once

#include <absl/status/statusor.h>

#include <string_view>

#include "core/plan/limits.h"
#include "hlo/import/stablehlo/specialization.h"
#include "hlo/ir/module.h"

namespace tensord::hlo {

// Tells it from HLO text by its first few tokens.
bool IsMlirText(std::string_view bytes);

// Safe on any bytes. The caller verifies the module.
absl::StatusOr<Module> ReadStableHloText(std::string_view text, const ProgramLimits& limits,
                                         const Specialization& choice);

}  // namespace tensord::hlo
