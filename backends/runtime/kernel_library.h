// The operator's custom kernels, as far as all back ends treat them alike.
#pragma once

#include <absl/status/statusor.h>

#include <span>
#include <string>
#include <vector>

#include "backends/runtime/bindings.h"
#include "core/plan/plan.h"
#include "core/plan/target.h"
#include "tensord/kernel_abi.h"

namespace tensord::backends {

struct KernelLibraryFile {
  std::string path;
  TargetKind kind = TargetKind::kCpu;  // Told from the contents.
  std::string contents;
};

absl::StatusOr<KernelLibraryFile> ReadKernelLibrary(const std::string& path);

// The error, said of that library.
absl::Status InKernelLibrary(const std::string& path, const absl::Status& error);

// Checks an entry of a library's table, and adds it to the target's kernels.
absl::Status AddCustomKernel(const TensordKernelInfo& entry, Target& target);

// A step's argument block, to be completed with each execution's addresses.
class CustomArguments {
 public:
  static absl::StatusOr<CustomArguments> Of(const CustomKernelStep& step);

  TensordKernelArguments Bind(const Bindings& bindings) const;

 private:
  explicit CustomArguments(const CustomKernelStep& step) : step_(&step) {}

  const CustomKernelStep* step_;
};

absl::Status UnknownCustomKernel(const std::string& name);

}  // namespace tensord::backends
