// Fourier transforms, one axis after another. Our threads share the lines along each.
#pragma once

#include "backends/runtime/lowering.h"

namespace tensord::backends {

// False if the daemon was built without ducc, or for a later processor than this.
bool HasFourierLibrary();

MaybeOperation PrepareCpuFourier(const RoutineStep& step, int threads);

}  // namespace tensord::backends
