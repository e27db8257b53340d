// Plan -> Sequence.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include <cstdint>
#include <memory>
#include <vector>

#include "backends/runtime/operation.h"
#include "core/plan/plan.h"
#include "core/plan/step_slices.h"

namespace tensord::backends {

// Null, for a library's step, means that the library refuses it.
using MaybeOperation = absl::StatusOr<std::shared_ptr<Operation>>;

struct Lowered {
  Sequence sequence;  // Points into the plan.
  int64_t workspace_bytes = 0;
  std::vector<int32_t> refused_calls;
};

// Calls `prepare` on each step that is work for the device.
absl::StatusOr<Lowered> Lower(const Plan& plan,
                              absl::FunctionRef<MaybeOperation(const Step&)> prepare);

// The steps that are not control flow, however deep.
std::vector<const Step*> LeafSteps(const Steps& steps);

}  // namespace tensord::backends
