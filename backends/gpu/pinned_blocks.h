#pragma once

#include <memory>

#include "backends/device.h"
#include "backends/gpu/driver.h"

namespace tensord::backends {

// Host memory that every GPU of the driver's vendor can copy to and from. The driver must outlive
// it.
std::unique_ptr<BlockSource> MakePinnedBlockSource(Driver& driver);

}  // namespace tensord::backends
