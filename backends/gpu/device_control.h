#pragma once

#include "backends/gpu/deciding_graphs.h"
#include "backends/gpu/timeline.h"

namespace tensord::backends {

struct ControlResources {
  DecidingGraphs& graphs;
  Timeline& timeline;
  Stream capture_stream;
};

// Gives a Decider to each loop and branch whose decisions the host would wait for, if all its work
// is short and can be recorded. One that meets the same buffers often becomes a graph. The
// sequence's nodes must not move afterwards.
void DecideOnDevice(Sequence& sequence, const ControlResources& resources);

}  // namespace tensord::backends
