// The routines that a GPU leaves to LAPACK on its host.
#pragma once

#include <vector>

#include "backends/gpu/driver.h"
#include "backends/runtime/lowering.h"

namespace tensord::backends {

std::vector<Routine::Kind> HostRoutines();

MaybeOperation PrepareHostRoutine(const RoutineStep& step, Driver& driver);

}  // namespace tensord::backends
