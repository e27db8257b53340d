// Program + Target -> Plan. Needs no device.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <string>
#include <vector>

#include "core/plan/limits.h"
#include "core/plan/plan.h"
#include "core/plan/target.h"
#include "tensord/compile_options.h"

namespace tensord::compiler {

struct Job {
  std::string program;  // HLO text or a StableHLO portable artifact.
  CompileOptions options;
  Target target;
  ProgramLimits limits;
  // The call_id of each step that a library refused; these become generated code.
  std::vector<int32_t> refused_calls;
  // How many threads may generate code. The plan's meaning does not depend on it.
  int32_t threads = 1;
};

// Thread-safe. It may take long and use much memory, so the daemon calls it in a child process.
absl::StatusOr<Plan> Compile(const Job& job);

// Pays LLVM's one-time costs ahead of the first Compile for such a target.
void WarmUp(const Target& target);

}  // namespace tensord::compiler
