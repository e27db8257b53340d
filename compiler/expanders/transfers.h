#pragma once

#include <absl/status/status.h>

#include "hlo/ir/module.h"
#include "tensord/compile_options.h"

namespace tensord::compiler {

// Replaces host send and recv by a `transfer` of each array, and lists the signature's channels.
// One value runs through all transfers, in the program's order, and becomes an extra last result of
// the entry. So no later pass can drop, repeat or reorder them, and none needs to know of tokens.
absl::Status OrderTransfers(hlo::Module& module, Signature& signature);

}  // namespace tensord::compiler
