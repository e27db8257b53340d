// Translates a StableHLO portable artifact (MLIR bytecode) to HLO.
#pragma once

#include <absl/status/statusor.h>

#include <string_view>

#include "core/plan/limits.h"
#include "hlo/ir/module.h"

namespace tensord::hlo {

bool IsMlirBytecode(std::string_view bytes);

// Safe on any bytes. The caller verifies the module.
absl::StatusOr<Module> ReadStableHlo(std::string_view bytes, const ProgramLimits& limits);

}  // namespace tensord::hlo
