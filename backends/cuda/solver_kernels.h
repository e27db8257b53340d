// Two small kernels that make what cuSOLVER and cuBLAS leave to their caller.
#pragma once

#include <absl/status/statusor.h>

#include <cstddef>
#include <cstdint>

#include "backends/gpu/driver.h"

namespace tensord::backends {

class SolverKernels {
 public:
  static absl::StatusOr<SolverKernels> Load(Driver& driver);

  // Writes the address of each of `count` arrays that lie `stride` bytes apart.
  absl::Status ListAddresses(std::byte* first, int64_t stride, int64_t count, std::byte* list,
                             Stream stream) const;
  // From LAPACK's s32[count, swaps] to s32[count, rows].
  absl::Status PermutationsFromPivots(std::byte* pivots, int64_t swaps, int64_t count, int64_t rows,
                                      std::byte* permutations, Stream stream) const;

 private:
  absl::Status Launch(OpaqueFunction* function, int64_t threads, void** arguments,
                      Stream stream) const;

  Driver* driver_ = nullptr;
  Owned<OpaqueModule> module_;
  OpaqueFunction* list_addresses_ = nullptr;
  OpaqueFunction* permutations_from_pivots_ = nullptr;
};

}  // namespace tensord::backends
