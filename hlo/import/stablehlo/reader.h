// Translates a StableHLO portable artifact (MLIR bytecode) to HLO.
#pragma once

#include <absl/status/statusor.h>

#include <string_view>

#include "core/plan/limits.h"
#include "hlo/import/stablehlo/bytecode.h"
#include "hlo/import/stablehlo/specialization.h"
#include "hlo/ir/module.h"

namespace tensord::hlo {

bool IsMlirBytecode(std::string_view bytes);

// Safe on any bytes. The caller verifies the module.
absl::StatusOr<Module> ReadStableHlo(std::string_view bytes, const ProgramLimits& limits,
                                     const Specialization& choice);

namespace stablehlo {

// The step that artifacts and text share. Gives the reading's error, if it has one already.
absl::StatusOr<Module> TranslateModule(const Bytecode& bytecode, const Specialization& choice,
                                       Reading& reading);

}  // namespace stablehlo
}  // namespace tensord::hlo
