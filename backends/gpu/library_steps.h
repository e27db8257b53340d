// Choosing the vendor libraries' plans for a program's steps.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "backends/device.h"
#include "backends/gpu/driver.h"
#include "backends/gpu/timeline.h"

namespace tensord::backends {

// The largest power of two, up to kBufferAlignment, that divides `bytes`.
int64_t AlignmentOf(int64_t bytes);

// Equal for steps that one LibraryPlan can run. Absent for a step that is not a library's.
std::optional<std::string> LibraryKey(const Step& step);

// Times the plans, of which there is at least one, on memory borrowed from the device. Without
// room for that it gives the first.
absl::StatusOr<std::shared_ptr<LibraryPlan>> FastestPlan(const Step& step,
                                                         const LibraryPlans& plans, Device& device,
                                                         MemoryAccount* account,
                                                         Timeline& timeline);

}  // namespace tensord::backends
