// What a program costs, as far as its plan tells.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>

#include "core/plan/plan.h"

namespace tensord::server {

// Of one execution, by the compiler's model. Nothing if the plan has a loop, a branch, a library
// call or any other step that the model does not time.
std::optional<std::chrono::nanoseconds> EstimateRunTime(const Plan& plan);

// The least that an execution counts for when a client paces itself. A conditional, or a loop whose
// passes depend on the data, may be quick in one execution and slow in the next. Zero without them.
std::chrono::nanoseconds LeastCountedTime(const Plan& plan);

// About how much of the host's memory the plan and its loaded form take.
int64_t EstimateHostBytes(const Plan& plan);

}  // namespace tensord::server
