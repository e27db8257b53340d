// Which functions of cuSOLVER and cuBLAS run a routine. Only for builds that have their headers.
#pragma once

#include <cstdint>
#include <optional>

#include "backends/cuda/solver_api.h"
#include "backends/cuda/solver_kernels.h"
#include "backends/runtime/routine_operation.h"

namespace tensord::backends {

struct SolverLibraries {
  CublasApi blas;
  CusolverApi solver;
  SolverKernels kernels;
  Driver& driver;
};

// Whether one call takes several items of the routine's batch.
bool IsBatchedBySolver(const Routine& routine);

// One call, for `items` neighbouring items.
class SolverCall {
 public:
  SolverCall(const SolverLibraries& libraries, const SolverHandles& handles, const Routine& routine,
             int64_t items);

  absl::StatusOr<int64_t> WorkspaceBytes();
  absl::Status Run(const RoutineAddresses& arrays, std::byte* workspace, Stream stream);

 private:
  template <typename Function>
  ForType<Function> Typed(const char* name_for_float) const;

  // Each asks for the size of its workspace, and then runs unless there are no arrays.
  absl::Status Dispatch();
  absl::Status Cholesky();
  absl::Status TriangularSolve();
  absl::Status Lu();
  absl::Status Qr();
  absl::Status Reflectors();
  absl::Status Eigh();
  absl::Status SmallSvd();
  absl::Status Svd();

  // True if the call is to run.
  bool Needs(int64_t bytes);
  bool NeedsElements(int count) { return Needs(int64_t{count} * ByteWidth(routine_.type)); }
  AnyPointer At(size_t array) const { return {arrays_.empty() ? nullptr : arrays_[array]}; }
  // The address of each item's matrix, in the workspace.
  absl::StatusOr<AnyPointer> ListOf(size_t array, int64_t rows, int64_t columns) const;
  cusolverDnHandle_t solver() const { return handles_.solver.get(); }

  const SolverLibraries& libraries_;
  const SolverHandles& handles_;
  const Routine& routine_;
  const int items_;
  const int m_;
  const int n_;
  RoutineAddresses arrays_;
  AnyPointer workspace_ = {};
  Stream stream_ = nullptr;
  int64_t workspace_bytes_ = 0;
};

}  // namespace tensord::backends
