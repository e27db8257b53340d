#pragma once

#include <absl/status/statusor.h>

#include <cstddef>
#include <cstdint>
#include <vector>

#include "backends/runtime/routine_operation.h"

namespace tensord::backends {

// What LAPACK can run. Empty without OpenBLAS.
std::vector<Routine::Kind> LapackRoutines();

// One item of a routine's batch, in host memory. Thread-safe.
class LapackCall {
 public:
  static absl::StatusOr<LapackCall> Prepare(const Routine& routine);

  int64_t workspace_bytes() const { return ends_.integers; }
  // A rough time on one thread.
  double nanoseconds() const;
  void Run(const RoutineAddresses& arrays, std::byte* workspace) const;

 private:
  // Of the workspace's three parts, in bytes.
  struct Ends {
    int64_t work = 0;
    int64_t reals = 0;
    int64_t integers = 0;
  };

  LapackCall(Routine routine, void* function) : routine_(std::move(routine)), function_(function) {}

  // With a `work_length` of -1, LAPACK only writes the length that it wants.
  void Call(const RoutineAddresses& arrays, std::byte* workspace, int32_t work_length) const;
  void CallEig(const RoutineAddresses& arrays, std::byte* workspace, int32_t work_length) const;
  int64_t RealsNeeded() const;
  int32_t integers_needed() const;

  Routine routine_;
  void* function_;
  int32_t work_length_ = 0;
  Ends ends_;
};

}  // namespace tensord::backends
