// Factorisations by LAPACK, and Fourier transforms by ducc.
#pragma once

#include <vector>

#include "backends/runtime/lowering.h"

namespace tensord::backends {

// Those that this build has on this machine.
std::vector<Routine::Kind> CpuRoutines();

MaybeOperation PrepareCpuRoutine(const RoutineStep& step, int threads);

}  // namespace tensord::backends
