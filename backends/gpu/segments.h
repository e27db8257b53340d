#pragma once

#include "backends/gpu/driver.h"
#include "backends/runtime/operation.h"

namespace tensord::backends {

// Joins runs of short operations, counted loops included, into segments of bounded length. A
// segment that meets the same buffers a second time records itself as a graph, on
// `capture_stream`, and from then on costs one launch.
Sequence JoinIntoSegments(Sequence sequence, Driver& driver, Stream capture_stream);

}  // namespace tensord::backends
