// Checks a job's options, and reads the named ones.
#pragma once

#include <absl/status/status.h>

#include "tensord/compile_options.h"

namespace tensord::compiler {

absl::Status ValidateOptions(const CompileOptions& options);

// Dots and convolutions may go to oneDNN, cuBLASLt and cuDNN.
inline constexpr char kVendorLibraries[] = "vendor_libraries";
// Large f32 dots and convolutions of default precision may use TF32 on a GPU.
inline constexpr char kTf32[] = "tf32";

// Every named option is "true" or "false", and true unless it is given.
inline bool IsEnabled(const CompileOptions& options, const char* name) {
  const auto found = options.backend_options.find(name);
  return found == options.backend_options.end() || found->second == "true";
}

}  // namespace tensord::compiler
