// Each case prints its rows of the table.
#pragma once

#include <chrono>

#include "bench/measure.h"

namespace tensord::bench {

inline constexpr std::chrono::milliseconds kSlowRoundTrip{20};

// call_cases.cc
void ExecuteAndWait(const Settings& settings);
void QueuedExecutions(const Settings& settings);
void DependentSteps(const Settings& settings);

// bulk_cases.cc
void BulkOverTcp(const Settings& settings);
void BulkOverUnixSocket(const Settings& settings);
void ManyTensors(const Settings& settings);
void MemoryToMoveATensor(const Settings& settings);

}  // namespace tensord::bench
