// The memory that a step names itself, without that of the steps inside it.
#pragma once

#include <absl/functional/function_ref.h>

#include <vector>

#include "core/plan/plan.h"

namespace tensord {

// In the order of the step's fields. Optional slices that are absent are left out.
std::vector<Slice> SlicesOf(const Step& step);
void ForEachSlice(Step& step, absl::FunctionRef<void(Slice&)> visit);

}  // namespace tensord
