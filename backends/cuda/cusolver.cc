#include "backends/cuda/cusolver.h"

#ifdef TENSORD_WITH_CUSOLVER

#include <algorithm>
#include <map>
#include <mutex>
#include <utility>

#include "backends/cuda/nvidia_library.h"
#include "backends/cuda/solver_call.h"
#include "core/base/status_macros.h"

namespace tensord::backends {
namespace {

// For one item. Besides its arithmetic, a factorisation has short steps that follow each other.
double SolverNanoseconds(const Routine& r, const Target& target) {
  // For each column, in the order of Routine::Kind.
  constexpr double kStepNanoseconds[] = {500, 200, 3000, 6000, 1000, 12000, 100000};
  const double rate =
      target.rates.ProductFlops(RealPartType(r.type), /*allow_tf32=*/false) * target.compute_units;
  const double steps =
      kStepNanoseconds[static_cast<int>(r.kind)] * static_cast<double>(std::min(r.rows, r.columns));
  return FlopsOfItem(r) / (rate / 4) + (IsBatchedBySolver(r) ? steps / 1000 : 20000 + steps);
}

class OpenedCusolver final : public Cusolver {
 public:
  OpenedCusolver(SolverLibraries libraries, CudaDriver& driver)
      : libraries_(std::move(libraries)), driver_(driver) {}
  ~OpenedCusolver() override { driver_.MakeCurrent(); }

  std::string version() const override {
    int version = 0;
    libraries_.solver.cusolverGetVersion(&version);
    return absl::StrCat(version);
  }

  MaybeOperation Prepare(const RoutineStep& step, const Target& target) override {
    if (step.routine.kind > Routine::Kind::kSvd) return nullptr;
    auto operation = std::make_shared<Factorization>(step, *this, target);
    const std::lock_guard lock(planning_mutex_);
    TD_RETURN_IF_ERROR(operation->FindWorkspace());
    return operation;
  }

 private:
  class Factorization final : public RoutineOperation {
   public:
    Factorization(const RoutineStep& step, OpenedCusolver& owner, const Target& target)
        : RoutineOperation(step), owner_(owner) {
      // A batched call counts its workspace in 32 bits, and its items in one axis of a grid.
      const int64_t most = std::clamp<int64_t>((int64_t{1} << 28) / item_bytes()[0], 1, 65535);
      set_partition({routine().batch, SolverNanoseconds(routine(), target), 1, most});
      set_placement(is_long() ? Placement::kAside : Placement::kNotInGraphs);
    }

    absl::Status FindWorkspace() {
      TD_ASSIGN_OR_RETURN(const SolverHandles* handles, owner_.HandlesFor(nullptr));
      for (const int64_t part : {int64_t{0}, partition().parts() - 1}) {
        TD_ASSIGN_OR_RETURN(const int64_t bytes, CallFor(*handles, part).WorkspaceBytes());
        set_workspace_bytes(std::max(workspace_bytes(), bytes));
      }
      return absl::OkStatus();
    }

    absl::Status Run(const Bindings& bindings, Stream stream, int64_t part) override {
      TD_ASSIGN_OR_RETURN(const SolverHandles* handles, owner_.HandlesFor(stream));
      for (int64_t item = partition().begin(part); item < partition().end(part);
           item += ItemsPerCall(part)) {
        TD_RETURN_IF_ERROR(
            CallFor(*handles, part).Run(AddressesOf(bindings, item), bindings.workspace(), stream));
      }
      return is_long() ? owner_.driver_.Synchronize(stream) : absl::OkStatus();
    }

   private:
    int64_t ItemsPerCall(int64_t part) const {
      return IsBatchedBySolver(routine()) ? partition().end(part) - partition().begin(part) : 1;
    }
    SolverCall CallFor(const SolverHandles& handles, int64_t part) const {
      return {owner_.libraries_, handles, routine(), ItemsPerCall(part)};
    }

    OpenedCusolver& owner_;
  };

  // A null stream's only answer questions about sizes.
  absl::StatusOr<const SolverHandles*> HandlesFor(Stream stream) {
    driver_.MakeCurrent();
    std::unique_lock lock(mutex_);
    if (const auto found = handles_.find(stream); found != handles_.end()) return &found->second;
    lock.unlock();  // Making them takes long.
    TD_ASSIGN_OR_RETURN(SolverHandles made, MakeHandles(reinterpret_cast<cudaStream_t>(stream)));
    lock.lock();
    return &(handles_[stream] = std::move(made));
  }

  absl::StatusOr<SolverHandles> MakeHandles(cudaStream_t stream) const {
    const CublasApi& blas = libraries_.blas;
    const CusolverApi& solver = libraries_.solver;
    absl::Status status;
    const auto make = [&]<typename T>(Owned<T>& owned, auto create, auto destroy) {
      T* made = nullptr;
      status.Update(CheckSolver("making a handle of cuSOLVER or cuBLAS", create(&made)));
      owned = {made, destroy};
    };
    SolverHandles handles;
    make(handles.blas, blas.cublasCreate, blas.cublasDestroy);
    make(handles.solver, solver.cusolverDnCreate, solver.cusolverDnDestroy);
    make(handles.parameters, solver.cusolverDnCreateParams, solver.cusolverDnDestroyParams);
    make(handles.eigh_settings, solver.cusolverDnCreateSyevjInfo,
         solver.cusolverDnDestroySyevjInfo);
    make(handles.svd_settings, solver.cusolverDnCreateGesvdjInfo,
         solver.cusolverDnDestroyGesvdjInfo);
    TD_RETURN_IF_ERROR(status);
    TD_RETURN_IF_ERROR(TD_SOLVER(blas, cublasSetStream, handles.blas.get(), stream));
    TD_RETURN_IF_ERROR(TD_SOLVER(solver, cusolverDnSetStream, handles.solver.get(), stream));
    return handles;
  }

  const SolverLibraries libraries_;
  CudaDriver& driver_;
  std::mutex planning_mutex_;
  std::mutex mutex_;
  std::map<Stream, SolverHandles> handles_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Cusolver>> Cusolver::Open(CudaDriver& driver,
                                                         const CudaProperties& gpu) {
  const int cuda = gpu.driver_version;
  TD_ASSIGN_OR_RETURN(const SharedLibrary blas,
                      OpenForDriver(cuda, "libcublas.so.13", "libcublas.so.12"));
  TD_ASSIGN_OR_RETURN(const SharedLibrary solver,
                      OpenForDriver(cuda, "libcusolver.so.12", "libcusolver.so.11"));
  TD_ASSIGN_OR_RETURN(SolverKernels kernels, SolverKernels::Load(driver));
  SolverLibraries libraries = {{blas}, {solver}, std::move(kernels), driver};
  TD_RETURN_IF_ERROR(libraries.blas.library.status());
  TD_RETURN_IF_ERROR(libraries.solver.library.status());
  return std::make_unique<OpenedCusolver>(std::move(libraries), driver);
}

}  // namespace tensord::backends

#else

absl::StatusOr<std::unique_ptr<tensord::backends::Cusolver>> tensord::backends::Cusolver::Open(
    CudaDriver& /*driver*/, const CudaProperties& /*gpu*/) {
  return absl::FailedPreconditionError("this daemon was built without its header");
}

#endif
