#pragma once

#include <memory>

#include "backends/device.h"

namespace tensord::backends {

// Refuses all work with UNIMPLEMENTED, so that clients can test how they handle errors.
std::unique_ptr<Device> MakeNullDevice();

}  // namespace tensord::backends
