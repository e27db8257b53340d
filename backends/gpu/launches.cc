#include "backends/gpu/launches.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "backends/gpu/step_times.h"
#include "backends/runtime/arithmetic.h"
#include "backends/runtime/kernel_library.h"
#include "core/base/status_macros.h"

namespace tensord::backends {
namespace {

class KernelLaunch final : public Operation {
 public:
  KernelLaunch(const KernelStep& step, const Kernel& kernel, OpaqueFunction* function,
               bool may_start_early, const GpuResources& gpu)
      : step_(step),
        driver_(gpu.driver),
        function_(function),
        geometry_{.block = {static_cast<uint32_t>(kernel.block_threads), 1, 1},
                  .shared_bytes = static_cast<uint32_t>(kernel.shared_bytes),
                  .may_start_early = may_start_early},
        addresses_(step.arguments.size()) {
    // A part fills the GPU several times over, and stays within HIP's 2^32 threads to a grid.
    set_partition(Partition(kernel.task_count,
                            kernel.task_nanoseconds / static_cast<double>(gpu.target.compute_units),
                            8 * gpu.target.compute_units, INT32_MAX / kernel.block_threads));
    for (std::byte*& address : addresses_) arguments_.push_back(static_cast<void*>(&address));
    arguments_.push_back(&first_task_);
  }

  absl::Status Run(const Bindings& bindings, Stream stream, int64_t part) override {
    for (size_t i = 0; i < addresses_.size(); ++i) addresses_[i] = bindings.At(step_.arguments[i]);
    first_task_ = partition().begin(part);
    geometry_.grid[0] = static_cast<uint32_t>(partition().end(part) - first_task_);
    return driver_.Launch(function_, geometry_, arguments_.data(), stream);
  }

 private:
  const KernelStep& step_;
  Driver& driver_;
  OpaqueFunction* function_;
  Geometry geometry_;
  std::vector<std::byte*> addresses_;
  int64_t first_task_ = 0;
  std::vector<void*> arguments_;  // Points to the two above.
};

class CustomKernelLaunch final : public Operation {
 public:
  CustomKernelLaunch(const CustomKernelStep& step, CustomArguments arguments,
                     OpaqueFunction* function, const GpuResources& gpu)
      : arguments_(arguments), driver_(gpu.driver), function_(function) {
    std::ranges::copy(step.call.grid, geometry_.grid.begin());
    std::ranges::copy(step.call.block, geometry_.block.begin());
    geometry_.shared_bytes = step.call.shared_bytes;
    if (Product(step.call.grid) > 0)
      set_nanoseconds(4 * MemoryNanoseconds(step.tensors, gpu.target));
  }

  absl::Status Run(const Bindings& bindings, Stream stream, int64_t /*part*/) override {
    TensordKernelArguments block = arguments_.Bind(bindings);
    void* argument = &block;
    return driver_.Launch(function_, geometry_, &argument, stream);
  }

 private:
  CustomArguments arguments_;
  Driver& driver_;
  OpaqueFunction* function_;
  Geometry geometry_;
};

class DeviceCopy final : public Operation {
 public:
  DeviceCopy(const CopyStep& step, const GpuResources& gpu) : step_(step), driver_(gpu.driver) {
    set_partition(Partition(step.source.size, MemoryNanoseconds({{.size = 2}}, gpu.target),
                            kBufferAlignment));
  }

  absl::Status Run(const Bindings& bindings, Stream stream, int64_t part) override {
    const int64_t offset = partition().begin(part);
    return driver_.Copy(Direction::kWithinDevice, bindings.At(step_.source) + offset,
                        bindings.At(step_.destination) + offset, partition().end(part) - offset,
                        stream);
  }

 private:
  CopyStep step_;
  Driver& driver_;
};

class LibraryCall final : public Operation {
 public:
  LibraryCall(const LibraryPieces& pieces, std::shared_ptr<LibraryPlan> plan,
              std::shared_ptr<LibraryPlan> last_plan)
      : pieces_(pieces),
        slices_(SlicesOf(pieces.At(0))),
        addresses_(slices_.size()),
        plan_(std::move(plan)),
        last_plan_(std::move(last_plan)) {
    set_workspace_bytes(std::max(plan_->workspace_bytes(), last_plan_->workspace_bytes()));
    set_partition(Partition::OfParts(pieces.count(), pieces.nanoseconds()));
  }

  absl::Status Run(const Bindings& bindings, Stream stream, int64_t part) override {
    if (pieces_.count() > 1) slices_ = SlicesOf(pieces_.At(part));
    for (size_t i = 0; i < slices_.size(); ++i) addresses_[i] = bindings.At(slices_[i]);
    LibraryPlan& plan = part + 1 == pieces_.count() ? *last_plan_ : *plan_;
    return plan.Run(addresses_, bindings.workspace(), stream);
  }

 private:
  LibraryPieces pieces_;
  std::vector<Slice> slices_;
  std::vector<std::byte*> addresses_;
  std::shared_ptr<LibraryPlan> plan_;
  std::shared_ptr<LibraryPlan> last_plan_;
};

}  // namespace

MaybeOperation PrepareGpuKernel(const KernelStep& step, const Kernel& kernel,
                                OpaqueFunction* function, bool may_start_early,
                                const GpuResources& gpu) {
  if (kernel.shared_bytes > 0) {
    TD_RETURN_IF_ERROR(gpu.driver.AllowSharedBytes(function, kernel.shared_bytes));
  }
  return std::make_shared<KernelLaunch>(step, kernel, function, may_start_early, gpu);
}

MaybeOperation PrepareGpuCustomKernel(const CustomKernelStep& step, OpaqueFunction* function,
                                      const GpuResources& gpu) {
  TD_ASSIGN_OR_RETURN(const CustomArguments arguments, CustomArguments::Of(step));
  return std::make_shared<CustomKernelLaunch>(step, arguments, function, gpu);
}

MaybeOperation PrepareGpuCopy(const CopyStep& step, const GpuResources& gpu) {
  return std::make_shared<DeviceCopy>(step, gpu);
}

MaybeOperation PrepareLibraryCall(const LibraryPieces& pieces, std::shared_ptr<LibraryPlan> plan,
                                  std::shared_ptr<LibraryPlan> last_plan) {
  return std::make_shared<LibraryCall>(pieces, std::move(plan), std::move(last_plan));
}

}  // namespace tensord::backends
