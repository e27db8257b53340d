// Turns a fused computation into steps, and chooses the buffer of each array.
#pragma once

#include <absl/status/statusor.h>

#include <vector>

#include "compiler/job.h"
#include "compiler/plan/resources.h"
#include "core/plan/plan.h"

namespace tensord::compiler {

struct Interface {
  // Where the leaves of the parameters are. Only those that are among `results` may be written.
  std::vector<Slice> parameters;
  // Where the results must end up.
  std::vector<Slice> results;
  // Further parameters that may be written.
  std::vector<Slice> expendable;
};

absl::StatusOr<Steps> LowerToSteps(const hlo::Computation& computation, const Interface& interface,
                                   const Job& job, Resources& resources);

}  // namespace tensord::compiler
