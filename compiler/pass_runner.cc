#include "compiler/pass_runner.h"

#include <absl/strings/str_cat.h>

#include <limits>

#include "compiler/passes/passes.h"
#include "core/base/status_macros.h"
#include "hlo/verify/verifier.h"

namespace tensord::compiler {
namespace {

constexpr int kMaxCleanUpRounds = 12;

// The limits are on what a client sends. Passes add instructions, loops and axes.
constexpr int64_t kAny = std::numeric_limits<int64_t>::max();
constexpr ProgramLimits kNoLimits = {kAny, kAny, kAny, kAny};

}  // namespace

absl::StatusOr<bool> PassRunner::Run(const Pass& pass) {
  if (job_.options.optimization_level < pass.lowest_level) return false;
  log_.emplace_back(pass.name);
  TD_ASSIGN_OR_RETURN(const bool changed, pass.run(module_, job_));
  if (!changed) return false;
  if (absl::Status valid = hlo::Verify(module_, kNoLimits); !valid.ok()) {
    if (absl::IsResourceExhausted(valid)) return valid;
    return absl::InternalError(
        absl::StrCat("the pass '", pass.name, "' left an invalid module: ", valid.message()));
  }
  if (pass.then_clean_up) TD_RETURN_IF_ERROR(CleanUp());
  return true;
}

absl::Status PassRunner::CleanUp() {
  bool again = true;
  for (int round = 0; again && round < kMaxCleanUpRounds; ++round) {
    again = false;
    for (const Pass& pass : clean_up_) {
      TD_ASSIGN_OR_RETURN(const bool changed, Run(pass));
      again |= changed && pass.run != RemoveDeadCode;
    }
  }
  return absl::OkStatus();
}

}  // namespace tensord::compiler
