#pragma once

#include <memory>

#include "backends/runtime/operation.h"
#include "core/plan/plan.h"

namespace tensord::backends {

std::shared_ptr<Operation> PrepareRadixSort(const RadixSortStep& step, int threads);

}  // namespace tensord::backends
