// Program + Target -> Plan. Needs no device.
#pragma once

#include <absl/status/statusor.h>

#include "compiler/job.h"
#include "core/plan/plan.h"

namespace tensord::compiler {

// Thread-safe. It may take long and use much memory, so the daemon calls it in a child process.
absl::StatusOr<Plan> Compile(const Job& job);

// Pays LLVM's one-time costs ahead of the first Compile for such a target.
void WarmUp(const Target& target);

}  // namespace tensord::compiler
