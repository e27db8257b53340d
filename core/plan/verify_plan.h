// Checks a plan before a device trusts it. Tenants share one address space, so a step that reaches
// outside its execution's buffers would read or damage another's memory.
#pragma once

#include <absl/status/status.h>

#include "core/plan/plan.h"

namespace tensord {

// Checks that every index names something, that every slice lies within its buffer, and that each
// step's slices hold what its sizes and strides reach. It cannot look into a kernel's code: of that
// it checks only that all launches pass slices of the same sizes.
//
// Safe on any plan, and linear in its size. The error is INTERNAL, and names the step.
absl::Status VerifyPlan(const Plan& plan);

}  // namespace tensord
