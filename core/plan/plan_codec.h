// A Plan as bytes, which only the same build can read.
#pragma once

#include <absl/status/statusor.h>

#include <string>
#include <string_view>

#include "core/plan/plan.h"

namespace tensord {

std::string EncodePlan(const Plan& plan);

// Safe on any bytes. It checks their form, not that the plan makes sense.
absl::StatusOr<Plan> DecodePlan(std::string_view bytes);

}  // namespace tensord
