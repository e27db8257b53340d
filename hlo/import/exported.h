// Reads the files that JAX's Exported.serialize() writes: an artifact inside a FlatBuffer.
#pragma once

#include <absl/status/statusor.h>

#include <string_view>

#include "hlo/import/read.h"

namespace tensord::hlo {

bool IsExportedFile(std::string_view bytes);

// Safe on any bytes. The module takes all the function's arguments, also those that the artifact
// leaves out because they are not used. The caller verifies it.
absl::StatusOr<Module> ReadExportedFile(std::string_view bytes, const ProgramLimits& limits,
                                        const ProgramUse& use);

}  // namespace tensord::hlo
