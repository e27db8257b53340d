#include "backends/cpu/kernel_calls.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cstring>
#include <vector>

#include "backends/cpu/compute_pool.h"
#include "backends/runtime/arithmetic.h"
#include "backends/runtime/kernel_library.h"
#include "core/base/status_macros.h"

namespace tensord::backends {
namespace {

constexpr int64_t kCopyItemBytes = 16 << 10;
constexpr double kByteNanoseconds = 2 / UnitRates().bytes;  // Each is read and written.

void CopyItems(const std::byte* source, std::byte* destination, int64_t bytes, int64_t begin,
               int64_t end) {
  const int64_t offset = begin * kCopyItemBytes;
  std::memcpy(destination + offset, source + offset,
              std::min(end * kCopyItemBytes, bytes) - offset);
}

class CpuCopy final : public ParallelOperation {
 public:
  CpuCopy(const CopyStep& step, int threads) : step_(step) {
    const int64_t bytes = step.source.size;
    set_items(DivideRoundingUp(bytes, kCopyItemBytes),
              kByteNanoseconds * static_cast<double>(std::min(bytes, kCopyItemBytes)), threads);
  }

 private:
  void RunItems(const Bindings& bindings, int64_t begin, int64_t end) const override {
    CopyItems(bindings.At(step_.source), bindings.At(step_.destination), step_.source.size, begin,
              end);
  }

  CopyStep step_;
};

class CpuKernel final : public ParallelOperation {
 public:
  CpuKernel(const KernelStep& step, const Kernel& kernel, CpuKernelFunction* function, int threads)
      : step_(step), function_(function), arguments_(step.arguments.size()) {
    set_items(kernel.task_count, kernel.task_nanoseconds, threads);
  }

  absl::Status Run(const Bindings& bindings, Stream stream, int64_t part) override {
    for (size_t i = 0; i < arguments_.size(); ++i) arguments_[i] = bindings.At(step_.arguments[i]);
    return ParallelOperation::Run(bindings, stream, part);
  }

 private:
  void RunItems(const Bindings& /*bindings*/, int64_t begin, int64_t end) const override {
    function_(arguments_.data(), begin, end);
  }

  const KernelStep& step_;
  CpuKernelFunction* function_;
  std::vector<void*> arguments_;
};

class CpuCustomKernel final : public ParallelOperation {
 public:
  CpuCustomKernel(const CustomKernelStep& step, CustomArguments arguments,
                  TensordCpuKernel* function, int threads)
      : arguments_(arguments), function_(function) {
    // Nothing is known of its speed; a nanosecond for each byte errs towards short parts.
    double bytes = 0;
    for (const Slice& tensor : step.tensors) bytes += static_cast<double>(tensor.size);
    const int64_t tasks = Product(step.call.grid);
    set_items(tasks, 1 + bytes / static_cast<double>(std::max<int64_t>(tasks, 1)), threads);
  }

 private:
  void RunItems(const Bindings& bindings, int64_t begin, int64_t end) const override {
    const TensordKernelArguments arguments = arguments_.Bind(bindings);
    function_(&arguments, begin, end);
  }

  CustomArguments arguments_;
  TensordCpuKernel* function_;
};

}  // namespace

MaybeOperation PrepareCpuKernel(const KernelStep& step, const Kernel& kernel,
                                const NativeCode& code, int threads) {
  auto* function = reinterpret_cast<CpuKernelFunction*>(code.Find(kernel.symbol));
  if (function == nullptr) {
    return absl::InternalError(absl::StrCat("the plan's code lacks kernel ", kernel.symbol));
  }
  return std::make_shared<CpuKernel>(step, kernel, function, threads);
}

MaybeOperation PrepareCpuCustomKernel(const CustomKernelStep& step, TensordCpuKernel* function,
                                      int threads) {
  TD_ASSIGN_OR_RETURN(const CustomArguments arguments, CustomArguments::Of(step));
  return std::make_shared<CpuCustomKernel>(step, arguments, function, threads);
}

MaybeOperation PrepareCpuCopy(const CopyStep& step, int threads) {
  return std::make_shared<CpuCopy>(step, threads);
}

void ParallelCopy(const std::byte* source, std::byte* destination, int64_t bytes) {
  ParallelFor(
      0, DivideRoundingUp(bytes, kCopyItemBytes), kByteNanoseconds * kCopyItemBytes,
      [&](int64_t begin, int64_t end) { CopyItems(source, destination, bytes, begin, end); });
}

}  // namespace tensord::backends
