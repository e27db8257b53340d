// The integer expressions in which custom kernels state their conditions, sizes and geometry.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tensord {

using KernelVariables = std::map<std::string, int64_t, std::less<>>;

struct KernelValue {
  std::string text;  // The expression.
  // Absent after an overflow or a division by zero.
  std::optional<int64_t> value;
};

// Evaluates a comma-separated list, which may be empty. Fails for bad syntax or an unknown name.
absl::StatusOr<std::vector<KernelValue>> EvaluateKernelExpressions(
    std::string_view text, const KernelVariables& variables);

// Reads the notations of custom kernels from left to right, skipping white space.
class KernelScanner {
 public:
  explicit KernelScanner(std::string_view text) : text_(text) {}

  // What has not been read.
  std::string_view rest();
  bool Take(std::string_view token);
  // Letters, digits, underscores and those of `extra`; empty if there are none.
  std::string_view TakeWord(std::string_view extra = "");
  // INVALID_ARGUMENT: "expected <what> at ...".
  absl::Status Expected(std::string_view what);

 private:
  std::string_view text_;
};

}  // namespace tensord
