// Reads a client's program, in whichever format it is.
#pragma once

#include <absl/status/statusor.h>

#include <string_view>

#include "core/plan/limits.h"
#include "hlo/ir/module.h"

namespace tensord::hlo {

// Takes HLO text, StableHLO text or a StableHLO portable artifact, and gives a verified module
// without internal ops. The layouts that the program states for its entry are on the entry's
// parameters and root.
absl::StatusOr<Module> ReadProgram(std::string_view bytes, const ProgramLimits& limits = {});

}  // namespace tensord::hlo
