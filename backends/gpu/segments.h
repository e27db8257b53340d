#pragma once

#include <span>

#include "backends/gpu/driver.h"
#include "backends/runtime/operation.h"

namespace tensord::backends {

// Joins runs of short operations, counted loops included, into segments of bounded length. A
// segment that meets the same buffers a second time records itself as a graph, on
// `capture_stream`, and from then on costs one launch.
Sequence JoinIntoSegments(Sequence sequence, Driver& driver, Stream capture_stream);

// What a segment is made of, or the leaf itself if it is one step.
std::span<const Leaf> StepsOfLeaf(const Leaf& leaf);

// Each leaf is one step, of one part. Small copies that follow each other share a launch.
absl::Status IssueSteps(std::span<const Leaf> leaves, const Bindings& bindings, Driver& driver,
                        Stream stream);

}  // namespace tensord::backends
