// Each case prints its rows of the table.
#pragma once

#include <chrono>
#include <string>

#include "bench/measure.h"

namespace tensord::bench {

inline constexpr std::chrono::milliseconds kSlowRoundTrip{20};

// call_cases.cc
void ExecuteAndWait(const Settings& settings);
void QueuedExecutions(const Settings& settings);
void DependentSteps(const Settings& settings);
void CallsUnderTls(const Settings& settings);
void CallsBesideEndlessWork(const Settings& settings);

// neighbour_cases.cc
void CallsBesideNeighbours(const Settings& settings);

// cancel_cases.cc
void Cancellation(const Settings& settings);

// bulk_cases.cc
void BulkOverTcp(const Settings& settings);
void BulkOverUnixSocket(const Settings& settings);
void BulkUnderTls(const Settings& settings);
void ManyTensors(const Settings& settings);
void MemoryToMoveATensor(const Settings& settings);

void Soak(const Settings& settings);
void SoakWithRestarts(const Settings& settings);
// soak_case.cc starts this program again with the flag and this function's arguments.
inline constexpr char kSoakClientFlag[] = "--soak-client";
int RunSoakClient(const std::string& profile, unsigned seed, bool may_lose_session);

}  // namespace tensord::bench
