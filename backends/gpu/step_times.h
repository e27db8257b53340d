// Rough times of a GPU's steps, from its target's rates. They only decide where turns may end.
#pragma once

#include <vector>

#include "core/plan/plan.h"
#include "core/plan/target.h"

namespace tensord::backends {

// To read or write all of these.
double MemoryNanoseconds(const std::vector<Slice>& slices, const Target& target);

// For a product, a convolution or attention.
double LibraryNanoseconds(const Step& step, const Target& target);

}  // namespace tensord::backends
