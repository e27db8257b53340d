#pragma once

#include <absl/status/statusor.h>

#include "hlo/ir/module.h"
#include "tensord/compile_options.h"

namespace tensord::compiler {

// Gives the entry's root the result layouts that the options ask for, and pairs each donated
// parameter with a result that can take its memory. Those pairs, by parameter, become the module's
// donations.
absl::StatusOr<Signature> SettleSignature(hlo::Module& module, const CompileOptions& options);

}  // namespace tensord::compiler
