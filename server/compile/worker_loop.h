// The inside of a compile worker.
#pragma once

#include <absl/status/statusor.h>

#include "compiler/job.h"
#include "core/plan/plan.h"

namespace tensord::server {

struct WorkerFunctions {
  absl::StatusOr<Plan> (*compile)(const compiler::Job& job);
  void (*warm_up)(const Target& target);
};

// Answers the daemon's jobs, and ends the process as soon as the daemon hangs up or dies, even in
// the middle of one. Returns an exit status only if the process was not started by a daemon.
int ServeCompileJobs(const WorkerFunctions& functions);

}  // namespace tensord::server
