#include "backends/cuda/cufft.h"

#ifdef TENSORD_WITH_CUFFT

#include <absl/strings/str_cat.h>
#include <cufftXt.h>

#include <algorithm>
#include <list>
#include <mutex>
#include <utility>
#include <vector>

#include "backends/cuda/nvidia_library.h"
#include "backends/runtime/routine_operation.h"
#include "core/base/status_macros.h"

namespace tensord::backends {
namespace {

constexpr double kFourierBytesPerNanosecond = 300;  // Of its arrays, over all its passes.

struct CufftApi {
  static absl::Status Check(const char* call, cufftResult result) {
    if (result == CUFFT_SUCCESS) return absl::OkStatus();
    const std::string message = absl::StrCat(call, " failed with code ", static_cast<int>(result));
    return result == CUFFT_ALLOC_FAILED ? absl::ResourceExhaustedError(message)
                                        : absl::InternalError(message);
  }

  SharedLibrary library;
  TD_LIBRARY_FUNCTION(cufftCreate);
  TD_LIBRARY_FUNCTION(cufftDestroy);
  TD_LIBRARY_FUNCTION(cufftGetVersion);
  TD_LIBRARY_FUNCTION(cufftMakePlanMany64);
  TD_LIBRARY_FUNCTION(cufftSetAutoAllocation);
  TD_LIBRARY_FUNCTION(cufftSetStream);
  TD_LIBRARY_FUNCTION(cufftSetWorkArea);
  TD_LIBRARY_FUNCTION(cufftXtExec);
};

#define TD_CUFFT(function, ...) CufftApi::Check(#function, api_.function(__VA_ARGS__))

// Only the thread that issues the device's work runs it, so equal steps share one.
class CufftPlan {
 public:
  CufftPlan(const CufftApi& api, CudaDriver& driver, Routine routine)
      : api_(api), driver_(driver), routine_(std::move(routine)) {}
  CufftPlan(const CufftPlan&) = delete;
  CufftPlan& operator=(const CufftPlan&) = delete;
  ~CufftPlan() {
    driver_.MakeCurrent();
    if (is_created_) api_.cufftDestroy(handle_);
  }

  absl::Status Make() {
    const bool is_double = routine_.type == ElementType::kC128;
    cufftType type = is_double ? CUFFT_Z2Z : CUFFT_C2C;
    if (routine_.kind == Routine::Kind::kRealFft) {
      type = routine_.inverse ? (is_double ? CUFFT_Z2D : CUFFT_C2R)
                              : (is_double ? CUFFT_D2Z : CUFFT_R2C);
    }
    // NOLINTNEXTLINE(google-runtime-int)
    std::vector<long long> lengths(routine_.lengths.begin(), routine_.lengths.end());
    driver_.MakeCurrent();
    TD_RETURN_IF_ERROR(TD_CUFFT(cufftCreate, &handle_));
    is_created_ = true;
    TD_RETURN_IF_ERROR(TD_CUFFT(cufftSetAutoAllocation, handle_, 0));
    return TD_CUFFT(cufftMakePlanMany64, handle_, static_cast<int>(lengths.size()), lengths.data(),
                    nullptr, 1, 0, nullptr, 1, 0, type, routine_.batch, &workspace_bytes_);
  }

  const Routine& routine() const { return routine_; }
  int64_t workspace_bytes() const { return static_cast<int64_t>(workspace_bytes_); }

  absl::Status Run(const RoutineAddresses& arrays, std::byte* workspace, Stream stream) const {
    driver_.MakeCurrent();
    TD_RETURN_IF_ERROR(TD_CUFFT(cufftSetStream, handle_, reinterpret_cast<cudaStream_t>(stream)));
    if (workspace_bytes_ > 0) TD_RETURN_IF_ERROR(TD_CUFFT(cufftSetWorkArea, handle_, workspace));
    return TD_CUFFT(cufftXtExec, handle_, arrays[0], arrays[1],
                    routine_.inverse ? CUFFT_INVERSE : CUFFT_FORWARD);
  }

 private:
  const CufftApi& api_;
  CudaDriver& driver_;
  const Routine routine_;
  cufftHandle handle_ = 0;
  bool is_created_ = false;
  size_t workspace_bytes_ = 0;
};

class CufftOperation final : public RoutineOperation {
 public:
  explicit CufftOperation(const RoutineStep& step) : RoutineOperation(step) {
    const auto bytes = static_cast<double>(item_bytes()[0] + item_bytes()[1]);
    // An even count keeps each part's reals aligned as complex numbers, which cuFFT needs.
    set_partition({routine().batch, bytes / kFourierBytesPerNanosecond, 2});
  }

  int64_t items_in(int64_t part) const { return partition().end(part) - partition().begin(part); }

  void SetPlans(std::shared_ptr<CufftPlan> first, std::shared_ptr<CufftPlan> last) {
    set_workspace_bytes(std::max(first->workspace_bytes(), last->workspace_bytes()));
    first_ = std::move(first);
    last_ = std::move(last);
  }

  absl::Status Run(const Bindings& bindings, Stream stream, int64_t part) override {
    return (part + 1 == partition().parts() ? last_ : first_)
        ->Run(AddressesOf(bindings, partition().begin(part)), bindings.workspace(), stream);
  }

 private:
  std::shared_ptr<CufftPlan> first_;
  std::shared_ptr<CufftPlan> last_;
};

class OpenedCufft final : public Cufft {
 public:
  OpenedCufft(const SharedLibrary& library, CudaDriver& driver) : api_{library}, driver_(driver) {}

  const absl::Status& status() const { return api_.library.status(); }

  std::string version() const override {
    int version = 0;
    api_.cufftGetVersion(&version);
    return absl::StrCat(version);
  }

  MaybeOperation Prepare(const RoutineStep& step) override {
    auto operation = std::make_shared<CufftOperation>(step);
    TD_ASSIGN_OR_RETURN(auto first, PlanFor(step.routine, operation->items_in(0)));
    TD_ASSIGN_OR_RETURN(
        auto last, PlanFor(step.routine, operation->items_in(operation->partition().parts() - 1)));
    operation->SetPlans(std::move(first), std::move(last));
    return operation;
  }

 private:
  absl::StatusOr<std::shared_ptr<CufftPlan>> PlanFor(Routine routine, int64_t items) {
    routine.batch = items;
    const std::lock_guard lock(mutex_);
    plans_.remove_if([](const std::weak_ptr<CufftPlan>& plan) { return plan.expired(); });
    for (const std::weak_ptr<CufftPlan>& known : plans_) {
      if (auto plan = known.lock(); plan != nullptr && plan->routine() == routine) return plan;
    }
    auto plan = std::make_shared<CufftPlan>(api_, driver_, routine);
    TD_RETURN_IF_ERROR(plan->Make());
    plans_.push_back(plan);
    return plan;
  }

  const CufftApi api_;
  CudaDriver& driver_;
  std::mutex mutex_;
  std::list<std::weak_ptr<CufftPlan>> plans_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Cufft>> Cufft::Open(CudaDriver& driver, const CudaProperties& gpu) {
  TD_ASSIGN_OR_RETURN(const SharedLibrary library,
                      OpenForDriver(gpu.driver_version, "libcufft.so.12", "libcufft.so.11"));
  auto opened = std::make_unique<OpenedCufft>(library, driver);
  TD_RETURN_IF_ERROR(opened->status());
  return opened;
}

}  // namespace tensord::backends

#else

absl::StatusOr<std::unique_ptr<tensord::backends::Cufft>> tensord::backends::Cufft::Open(
    CudaDriver& /*driver*/, const CudaProperties& /*gpu*/) {
  return absl::FailedPreconditionError("this daemon was built without its header");
}

#endif
