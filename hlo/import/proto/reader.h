// Reads a serialised HloModuleProto, or an HloProto, which holds one.
#pragma once

#include <absl/status/statusor.h>

#include <string_view>

#include "core/plan/limits.h"
#include "hlo/ir/module.h"

namespace tensord::hlo {

// Whether it begins as one of those does.
bool IsHloProto(std::string_view bytes);

// Safe on any bytes. The caller verifies the module.
absl::StatusOr<Module> ReadHloProto(std::string_view bytes, const ProgramLimits& limits);

}  // namespace tensord::hlo
