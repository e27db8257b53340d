// The steps that are not generated code.
#pragma once

#include <absl/status/statusor.h>

#include <vector>

#include "compiler/job.h"
#include "core/plan/plan.h"
#include "hlo/ir/module.h"

namespace tensord::compiler {

Step LibraryStep(const hlo::Instruction& call, const std::vector<Slice>& operands, Slice result,
                 const Job& job);

// Finds the operator's kernel that a custom-call names, and checks the call against it.
absl::StatusOr<CustomKernelCall> BindCustomCall(const hlo::Instruction& call, const Target& target);

}  // namespace tensord::compiler
