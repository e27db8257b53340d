#ifdef TENSORD_WITH_CUSOLVER

#include "backends/cuda/solver_call.h"

#include <absl/strings/match.h>
#include <absl/strings/str_replace.h>

#include <algorithm>
#include <complex>
#include <vector>

#include "backends/runtime/arithmetic.h"
#include "core/base/status_macros.h"

// The function for the routine's type, by the name of that for float.
#define TD_TYPED(function) Typed<decltype(::function)>(#function)

namespace tensord::backends {
namespace {

constexpr cublasFillMode_t kLowerTriangle = CUBLAS_FILL_MODE_LOWER;
constexpr cusolverEigMode_t kWithVectors = CUSOLVER_EIG_MODE_VECTOR;
constexpr int64_t kMostBatchedEighSize = 32;

cudaDataType SolverType(ElementType type) {
  if (IsComplex(type)) return type == ElementType::kC64 ? CUDA_C_32F : CUDA_C_64F;
  return type == ElementType::kF32 ? CUDA_R_32F : CUDA_R_64F;
}

}  // namespace

bool IsBatchedBySolver(const Routine& r) {
  const int64_t larger = std::max(r.rows, r.columns);
  // In a batch, a large matrix gets too small a part of the GPU.
  const bool fills_the_gpu = r.batch > 1 && larger <= 128 * r.batch;
  switch (r.kind) {
    case Routine::Kind::kCholesky:
    case Routine::Kind::kTriangularSolve:
      return fills_the_gpu;
    case Routine::Kind::kLu:
      return fills_the_gpu && r.rows == r.columns && larger <= 1024;
    case Routine::Kind::kEigh:
      return larger <= kMostBatchedEighSize;
    case Routine::Kind::kSvd:
      return larger <= kMostBatchedSvdSize;
    default:
      return false;
  }
}

SolverCall::SolverCall(const SolverLibraries& libraries, const SolverHandles& handles,
                       const Routine& routine, int64_t items)
    : libraries_(libraries),
      handles_(handles),
      routine_(routine),
      items_(static_cast<int>(items)),
      m_(static_cast<int>(routine.rows)),
      n_(static_cast<int>(routine.columns)) {}

absl::StatusOr<int64_t> SolverCall::WorkspaceBytes() {
  TD_RETURN_IF_ERROR(Dispatch());
  return workspace_bytes_;
}

absl::Status SolverCall::Run(const RoutineAddresses& arrays, std::byte* workspace, Stream stream) {
  arrays_ = arrays;
  workspace_ = {workspace};
  stream_ = stream;
  return Dispatch();
}

template <typename Function>
ForType<Function> SolverCall::Typed(const char* name_for_float) const {
  std::string name = name_for_float;
  const bool is_complex = IsComplex(routine_.type);
  if (is_complex) absl::StrReplaceAll({{"Ssy", "She"}, {"Sor", "Sun"}}, &name);
  name[name.find('S')] =
      (RealPartType(routine_.type) == ElementType::kF64 ? "DZ" : "SC")[is_complex];
  const SharedLibrary& library =
      absl::StartsWith(name, "cublas") ? libraries_.blas.library : libraries_.solver.library;
  return {name, library.Find(name.c_str())};
}

bool SolverCall::Needs(int64_t bytes) {
  workspace_bytes_ = bytes;
  return !arrays_.empty();
}

absl::StatusOr<AnyPointer> SolverCall::ListOf(size_t array, int64_t rows, int64_t columns) const {
  std::byte* list = static_cast<std::byte*>(workspace_.address) + array * items_ * sizeof(void*);
  TD_RETURN_IF_ERROR(libraries_.kernels.ListAddresses(
      arrays_[array], rows * columns * ByteWidth(routine_.type), items_, list, stream_));
  return AnyPointer{list};
}

absl::Status SolverCall::Dispatch() {
  switch (routine_.kind) {
    case Routine::Kind::kCholesky:
      return Cholesky();
    case Routine::Kind::kTriangularSolve:
      return TriangularSolve();
    case Routine::Kind::kLu:
      TD_RETURN_IF_ERROR(Lu());
      if (arrays_.empty()) return absl::OkStatus();
      return libraries_.kernels.PermutationsFromPivots(arrays_[2], std::min(m_, n_), items_, m_,
                                                       arrays_[3], stream_);
    case Routine::Kind::kQr:
      return Qr();
    case Routine::Kind::kReflectors:
      return Reflectors();
    case Routine::Kind::kEigh:
      return Eigh();
    case Routine::Kind::kSvd:
      if (routine_.count < (IsBatchedBySolver(routine_) ? std::max(m_, n_) : 1)) break;
      return IsBatchedBySolver(routine_) ? SmallSvd() : Svd();
    default:
      break;
  }
  return absl::InvalidArgumentError("cuSOLVER has no such routine");
}

absl::Status SolverCall::Cholesky() {
  if (IsBatchedBySolver(routine_)) {
    if (!Needs(int64_t{items_} * 8)) return absl::OkStatus();
    TD_ASSIGN_OR_RETURN(const AnyPointer list, ListOf(0, m_, n_));
    return TD_TYPED(cusolverDnSpotrfBatched)(solver(), kLowerTriangle, n_, list, m_, At(1), items_);
  }
  int length = 0;
  TD_RETURN_IF_ERROR(
      TD_TYPED(cusolverDnSpotrf_bufferSize)(solver(), kLowerTriangle, n_, At(0), m_, &length));
  if (!NeedsElements(length)) return absl::OkStatus();
  return TD_TYPED(cusolverDnSpotrf)(solver(), kLowerTriangle, n_, At(0), m_, workspace_, length,
                                    At(1));
}

absl::Status SolverCall::TriangularSolve() {
  if (!Needs(int64_t{items_} * 16)) return absl::OkStatus();
  const Routine& r = routine_;
  std::complex<float> narrow_one = 1;
  std::complex<double> wide_one = 1;
  AnyPointer one = {&narrow_one};
  if (RealPartType(r.type) == ElementType::kF64) one = {&wide_one};
  const int size = r.left ? m_ : n_;
  const cublasFillMode_t triangle = r.lower ? kLowerTriangle : CUBLAS_FILL_MODE_UPPER;
  const cublasDiagType_t diagonal = r.unit_diagonal ? CUBLAS_DIAG_UNIT : CUBLAS_DIAG_NON_UNIT;
  const auto solve = [&](const auto& function, AnyPointer a, AnyPointer b, auto... rest) {
    constexpr cublasOperation_t kOperations[] = {CUBLAS_OP_N, CUBLAS_OP_T, CUBLAS_OP_C};
    return function(handles_.blas.get(), r.left ? CUBLAS_SIDE_LEFT : CUBLAS_SIDE_RIGHT, triangle,
                    kOperations[static_cast<int>(r.transpose)], diagonal, m_, n_, one, a, size, b,
                    m_, rest...);
  };
  // A row solves the transposed equation. There is no such form for a conjugate alone.
  const bool is_adjoint = r.transpose == Routine::Transpose::kAdjoint && IsComplex(r.type);
  if (!IsBatchedBySolver(r) && !r.left && m_ == 1 && !is_adjoint) {
    return TD_TYPED(cublasStrsv_v2)(
        handles_.blas.get(), triangle,
        r.transpose == Routine::Transpose::kNone ? CUBLAS_OP_T : CUBLAS_OP_N, diagonal, n_, At(1),
        n_, At(0), 1);
  }
  if (!IsBatchedBySolver(r)) return solve(TD_TYPED(cublasStrsm_v2), At(1), At(0));
  TD_ASSIGN_OR_RETURN(const AnyPointer b, ListOf(0, m_, n_));
  TD_ASSIGN_OR_RETURN(const AnyPointer a, ListOf(1, size, size));
  return solve(TD_TYPED(cublasStrsmBatched), a, b, items_);
}

absl::Status SolverCall::Lu() {
  if (IsBatchedBySolver(routine_)) {
    if (!Needs(int64_t{items_} * 8)) return absl::OkStatus();
    TD_ASSIGN_OR_RETURN(const AnyPointer list, ListOf(0, m_, n_));
    return TD_TYPED(cublasSgetrfBatched)(handles_.blas.get(), n_, list, m_, At(2), At(1), items_);
  }
  int length = 0;
  TD_RETURN_IF_ERROR(TD_TYPED(cusolverDnSgetrf_bufferSize)(solver(), m_, n_, At(0), m_, &length));
  if (!NeedsElements(length)) return absl::OkStatus();
  return TD_TYPED(cusolverDnSgetrf)(solver(), m_, n_, At(0), m_, workspace_, At(2), At(1));
}

absl::Status SolverCall::Qr() {
  int length = 0;
  TD_RETURN_IF_ERROR(TD_TYPED(cusolverDnSgeqrf_bufferSize)(solver(), m_, n_, At(0), m_, &length));
  if (!NeedsElements(length)) return absl::OkStatus();
  return TD_TYPED(cusolverDnSgeqrf)(solver(), m_, n_, At(0), m_, At(2), workspace_, length, At(1));
}

absl::Status SolverCall::Reflectors() {
  const auto count = static_cast<int>(routine_.count);
  int length = 0;
  TD_RETURN_IF_ERROR(
      TD_TYPED(cusolverDnSorgqr_bufferSize)(solver(), m_, n_, count, At(0), m_, At(1), &length));
  if (!NeedsElements(length)) return absl::OkStatus();
  return TD_TYPED(cusolverDnSorgqr)(solver(), m_, n_, count, At(0), m_, At(1), workspace_, length,
                                    At(2));
}

absl::Status SolverCall::Eigh() {
  const auto call = [&](const auto& function, auto... rest) {
    return function(solver(), kWithVectors, kLowerTriangle, n_, At(0), m_, At(2), rest...);
  };
  int length = 0;
  if (IsBatchedBySolver(routine_)) {
    syevjInfo_t settings = handles_.eigh_settings.get();
    TD_RETURN_IF_ERROR(
        call(TD_TYPED(cusolverDnSsyevjBatched_bufferSize), &length, settings, items_));
    if (!NeedsElements(length)) return absl::OkStatus();
    return call(TD_TYPED(cusolverDnSsyevjBatched), workspace_, length, At(1), settings, items_);
  }
  TD_RETURN_IF_ERROR(call(TD_TYPED(cusolverDnSsyevd_bufferSize), &length));
  if (!NeedsElements(length)) return absl::OkStatus();
  return call(TD_TYPED(cusolverDnSsyevd), workspace_, length, At(1));
}

absl::Status SolverCall::SmallSvd() {
  const auto call = [&](const auto& function, auto... rest) {
    return function(solver(), kWithVectors, m_, n_, At(0), m_, At(2), At(3), m_, At(4), n_, rest...,
                    handles_.svd_settings.get(), items_);
  };
  int length = 0;
  TD_RETURN_IF_ERROR(call(TD_TYPED(cusolverDnSgesvdjBatched_bufferSize), &length));
  if (!NeedsElements(length)) return absl::OkStatus();
  return call(TD_TYPED(cusolverDnSgesvdjBatched), workspace_, length, At(1));
}

// The polar decomposition is nearly all matrix products. But cuSOLVER perturbs a matrix that is
// nearly singular by far more than rounding would, and then a copy of it goes to Jacobi rotations.
absl::Status SolverCall::Svd() {
  const cudaDataType type = SolverType(routine_.type);
  const int is_thin = routine_.count == std::min(m_, n_) ? 1 : 0;
  const auto call = [&](const auto& function, auto... rest) {
    return CheckSolver("cusolverDnXgesvdp",
                       function(solver(), handles_.parameters.get(), kWithVectors, is_thin, m_, n_,
                                type, At(0), m_, SolverType(RealPartType(routine_.type)), At(2),
                                type, At(3), m_, type, At(4), n_, type, rest...));
  };
  size_t device_bytes = 0;
  size_t host_bytes = 0;
  TD_RETURN_IF_ERROR(
      call(libraries_.solver.cusolverDnXgesvdp_bufferSize, &device_bytes, &host_bytes));
  const auto rotate = [&](const auto& function, AnyPointer a, auto... rest) {
    return function(solver(), kWithVectors, is_thin, m_, n_, a, m_, At(2), At(3), m_, At(4), n_,
                    rest..., handles_.svd_settings.get());
  };
  int length = 0;
  TD_RETURN_IF_ERROR(rotate(TD_TYPED(cusolverDnSgesvdj_bufferSize), At(0), &length));
  const int64_t width = ByteWidth(routine_.type);
  const int64_t matrix_bytes = routine_.rows * routine_.columns * width;
  const int64_t work_bytes =
      RoundUp(std::max(static_cast<int64_t>(device_bytes), length * width), kBufferAlignment);
  if (!Needs(work_bytes + matrix_bytes)) return absl::OkStatus();

  std::byte* copy = static_cast<std::byte*>(workspace_.address) + work_bytes;
  TD_RETURN_IF_ERROR(
      libraries_.driver.Copy(Direction::kWithinDevice, arrays_[0], copy, matrix_bytes, stream_));
  std::vector<std::byte> on_host(host_bytes);
  double perturbation = 0;
  TD_RETURN_IF_ERROR(call(libraries_.solver.cusolverDnXgesvdp, workspace_, device_bytes,
                          on_host.data(), host_bytes, At(1), &perturbation));
  if (perturbation == 0) return absl::OkStatus();
  return rotate(TD_TYPED(cusolverDnSgesvdj), {copy}, workspace_, length, At(1));
}

}  // namespace tensord::backends

#endif
