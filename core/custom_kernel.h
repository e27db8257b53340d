// Kernels that the operator supplies, as the compiler and the devices see them.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <string>
#include <vector>

#include "tensord/shape.h"

namespace tensord {

// What a kernel accepts, as plain data: compile workers load no kernel library.
struct CustomKernelSpec {
  std::string name;
};

// A checked call: all of the kernel's argument block but the addresses.
struct CustomKernelCall {
  std::string name;
  int64_t workspace_bytes = 0;
};

// Checks a custom-call against the kernel's spec. All shapes are row-major arrays.
absl::StatusOr<CustomKernelCall> BindCustomKernel(const CustomKernelSpec& spec,
                                                  const std::vector<Shape>& operands,
                                                  const std::vector<Shape>& results,
                                                  const std::string& backend_config);

}  // namespace tensord
