// Reads HLO text: XLA's dumps, older spellings, and what people write by hand.
#pragma once

#include <absl/status/statusor.h>

#include <string_view>

#include "core/plan/limits.h"
#include "hlo/ir/module.h"

namespace tensord::hlo {

// Safe on any bytes. Errors give the line and column. It accepts internal ops, and the caller
// verifies the module; ReadProgram is for a client's text.
absl::StatusOr<Module> ParseText(std::string_view text, const ProgramLimits& limits = {});

}  // namespace tensord::hlo
