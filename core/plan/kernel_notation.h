// Reads custom kernels' signatures and scalars, and the backend_config of their calls.
#pragma once

#include <absl/status/statusor.h>

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "tensord/element_type.h"

namespace tensord {

struct TensorPattern {
  std::string text;
  ElementType type = ElementType::kF32;
  bool batchable = false;
  std::vector<std::string> sizes;  // Numbers and names.
};

struct KernelSignature {
  std::vector<TensorPattern> operands;
  std::vector<TensorPattern> results;
};

struct KernelScalar {
  std::string type;  // "f32", "f64", "i32" or "u32".
  std::string name;
};

// "f32[*,m,n], f32[n] -> f32[*,m,n]"
absl::StatusOr<KernelSignature> ParseKernelSignature(std::string_view text);

// "f32 alpha, i32 steps"
absl::StatusOr<std::vector<KernelScalar>> ParseKernelScalars(std::string_view text);

// The text of each number in a JSON object, {"alpha": 0.5}, or in an MLIR dictionary as JAX writes
// it, {alpha = 5.0e-01 : f32}. Empty text has none.
absl::StatusOr<std::map<std::string, std::string>> ParseKernelConfig(std::string_view text);

}  // namespace tensord
