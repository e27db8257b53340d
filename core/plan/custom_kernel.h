// Kernels that the operator supplies, as the compiler and the devices see them.
#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <cstdint>
#include <string>
#include <vector>

#include "tensord/shape.h"

namespace tensord {

// What a kernel accepts, as plain data: compile workers load no kernel library. The fields are
// those of TensordKernelInfo in tensord/kernel_abi.h, which describes their notation.
struct CustomKernelSpec {
  std::string name;
  std::string signature;
  std::string scalars;
  std::string conditions;
  std::string workspace_bytes;
  std::string grid;
  std::string block;
  std::string shared_bytes;
};

// A checked call: all of the kernel's argument block but the addresses.
struct CustomKernelCall {
  std::string name;
  int64_t workspace_bytes = 0;
  std::string arguments;  // The bytes of a TensordKernelArguments.
  Dims grid;              // Three sizes; with a zero among them, nothing runs.
  Dims block;             // Three sizes.
  int64_t shared_bytes = 0;
};

// Checks the notation, so that a library's mistake shows when it is loaded.
absl::Status ValidateCustomKernel(const CustomKernelSpec& spec);

// Checks a custom-call against the kernel's spec. All shapes are row-major arrays.
absl::StatusOr<CustomKernelCall> BindCustomKernel(const CustomKernelSpec& spec,
                                                  const std::vector<Shape>& operands,
                                                  const std::vector<Shape>& results,
                                                  const std::string& backend_config);

}  // namespace tensord
