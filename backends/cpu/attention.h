#pragma once

#include <memory>

#include "backends/runtime/operation.h"
#include "core/plan/plan.h"

namespace tensord::backends {

// Null for any type but f32, and for a depth beyond kBlockDepth.
std::shared_ptr<Operation> PrepareCpuAttention(const AttentionStep& step, int threads);

}  // namespace tensord::backends
