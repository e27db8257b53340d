#pragma once

#include <absl/status/status.h>

#include "compiler/job.h"
#include "core/plan/plan.h"
#include "hlo/ir/module.h"

namespace tensord::compiler {

// Gives a plan that has its signature the steps, buffers, code and statistics of a fused module.
absl::Status BuildPlan(const hlo::Module& module, const Job& job, Plan& plan);

}  // namespace tensord::compiler
