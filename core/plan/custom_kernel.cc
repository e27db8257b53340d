#include "core/plan/custom_kernel.h"

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include <array>
#include <bit>
#include <charconv>
#include <cstring>
#include <map>
#include <span>

#include "core/base/status_macros.h"
#include "core/plan/kernel_expression.h"
#include "core/plan/kernel_notation.h"
#include "tensord/kernel_abi.h"

namespace tensord {
namespace {

constexpr const char* kBatchCount = "batch_count";

// A field of the spec that gives sizes. The limits are those that all GPUs accept.
struct SizeField {
  const char* name;
  std::string CustomKernelSpec::* text;
  size_t count;
  int64_t absent;
  int64_t least;
  std::array<int64_t, 3> most;
};
constexpr SizeField kWorkspaceField{"workspace_bytes", &CustomKernelSpec::workspace_bytes, 1, 0, 0,
                                    {int64_t{1} << 48}};
constexpr SizeField kGridField{"grid", &CustomKernelSpec::grid, 3, 1, 0, {INT32_MAX, 65535, 65535}};
constexpr SizeField kBlockField{"block", &CustomKernelSpec::block, 3, 1, 1, {1024, 1024, 64}};
constexpr SizeField kSharedField{"shared_bytes",     &CustomKernelSpec::shared_bytes, 1, 0, 0,
                                 {int64_t{48} << 10}};
constexpr int64_t kMaxBlockThreads = 1024;

absl::Status Within(const std::string& place, const absl::Status& status) {
  if (status.ok()) return status;
  return {status.code(), absl::StrCat(place, ": ", status.message())};
}

template <typename T>
absl::StatusOr<T> Within(const std::string& place, absl::StatusOr<T> result) {
  if (!result.ok()) return Within(place, result.status());
  return result;
}

std::string KernelLabel(const CustomKernelSpec& spec) {
  return absl::StrCat("custom kernel '", absl::CHexEscape(spec.name), "'");
}

absl::Status CheckAtMost(const char* what, size_t count, size_t limit) {
  if (count <= limit) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrFormat("expected at most %d %s, got %d", limit, what, count));
}

bool IsSizeName(const std::string& size) { return !absl::ascii_isdigit(size.front()); }

// Each name that expressions may use, with the value 1.
absl::StatusOr<KernelVariables> DeclareVariables(const CustomKernelSpec& spec) {
  TD_ASSIGN_OR_RETURN(const KernelSignature signature,
                      Within("signature", ParseKernelSignature(spec.signature)));
  TD_ASSIGN_OR_RETURN(const auto scalars, Within("scalars", ParseKernelScalars(spec.scalars)));
  TD_RETURN_IF_ERROR(CheckAtMost("tensors", signature.operands.size() + signature.results.size(),
                                 TENSORD_MAX_TENSORS));
  TD_RETURN_IF_ERROR(CheckAtMost("scalars", scalars.size(), TENSORD_MAX_SCALARS));
  KernelVariables variables = {{kBatchCount, 1}};
  for (const auto* patterns : {&signature.operands, &signature.results}) {
    for (const TensorPattern& pattern : *patterns) {
      TD_RETURN_IF_ERROR(CheckAtMost("dimensions", pattern.sizes.size(), TENSORD_MAX_RANK));
      for (const std::string& size : pattern.sizes) {
        if (IsSizeName(size)) variables[size] = 1;
      }
    }
  }
  KernelVariables all_names = variables;
  for (const KernelScalar& scalar : scalars) {
    if (!all_names.emplace(scalar.name, 1).second) {
      return absl::InvalidArgumentError(absl::StrCat("'", scalar.name, "' names two things"));
    }
    if (scalar.type.front() != 'f') variables[scalar.name] = 1;
  }
  return variables;
}

absl::Status ValidateSpec(const CustomKernelSpec& spec) {
  if (spec.name.empty() || KernelScanner(spec.name).TakeWord() != spec.name) {
    return absl::InvalidArgumentError("the name is not a C identifier");
  }
  TD_ASSIGN_OR_RETURN(const KernelVariables variables, DeclareVariables(spec));
  TD_RETURN_IF_ERROR(
      Within("conditions", EvaluateKernelExpressions(spec.conditions, variables).status()));
  for (const SizeField& field : {kWorkspaceField, kGridField, kBlockField, kSharedField}) {
    TD_ASSIGN_OR_RETURN(const auto values,
                        Within(field.name, EvaluateKernelExpressions(spec.*field.text, variables)));
    TD_RETURN_IF_ERROR(Within(field.name, CheckAtMost("expressions", values.size(), field.count)));
  }
  return absl::OkStatus();
}

// MLIR writes a float that has no short decimal form as the hexadecimal of its bits.
template <typename Float, typename Bits>
bool ParseFloatScalar(const std::string& text, Float& value) {
  const char* end = text.data() + text.size();
  if (!absl::StartsWith(text, "0x")) {
    const auto [stop, error] = std::from_chars(text.data(), end, value);
    return error == std::errc{} && stop == end;
  }
  Bits bits = 0;
  if (text.size() != 2 + 2 * sizeof bits) return false;
  if (std::from_chars(text.data() + 2, end, bits, 16).ptr != end) return false;
  value = std::bit_cast<Float>(bits);
  return true;
}

// Binds one call against a valid spec.
class CallBinder {
 public:
  explicit CallBinder(const CustomKernelSpec& spec) : spec_(spec) {
    std::memset(&arguments_, 0, sizeof arguments_);  // The padding too: plans are compared.
  }

  absl::StatusOr<CustomKernelCall> Bind(const std::vector<Shape>& operands,
                                        const std::vector<Shape>& results,
                                        const std::string& backend_config) {
    TD_RETURN_IF_ERROR(ValidateSpec(spec_));
    TD_RETURN_IF_ERROR(
        CheckAtMost("tensors", operands.size() + results.size(), TENSORD_MAX_TENSORS));
    TD_RETURN_IF_ERROR(Within("backend_config", BindConfig(backend_config)));
    TD_ASSIGN_OR_RETURN(const KernelSignature signature, ParseKernelSignature(spec_.signature));
    TD_RETURN_IF_ERROR(BindTensors("operand", signature.operands, operands, /*shareable=*/true));
    TD_RETURN_IF_ERROR(BindTensors("result", signature.results, results, /*shareable=*/false));
    TD_RETURN_IF_ERROR(CheckConditions());
    return MakeCall();
  }

 private:
  absl::Status BindConfig(const std::string& text) {
    TD_ASSIGN_OR_RETURN(auto config, ParseKernelConfig(text));
    arguments_.batch_count = 1;
    if (const auto entry = config.extract(kBatchCount)) {
      batched_ = true;
      if (!absl::SimpleAtoi(entry.mapped(), &arguments_.batch_count) ||
          arguments_.batch_count < 0) {
        return absl::InvalidArgumentError(absl::StrFormat(
            "expected a batch_count from 0 to %d, got %s", INT32_MAX, entry.mapped()));
      }
    }
    variables_[kBatchCount] = arguments_.batch_count;
    TD_ASSIGN_OR_RETURN(const auto scalars, ParseKernelScalars(spec_.scalars));
    for (size_t i = 0; i < scalars.size(); ++i) {
      const auto entry = config.extract(scalars[i].name);
      if (!entry || !BindScalar(scalars[i], entry.mapped(), arguments_.scalars[i])) {
        return absl::InvalidArgumentError(
            absl::StrFormat("expected a number of type %s for '%s', got %s", scalars[i].type,
                            scalars[i].name, entry ? entry.mapped() : "none"));
      }
    }
    if (config.empty()) return absl::OkStatus();
    return absl::InvalidArgumentError(absl::StrFormat(
        "unknown name '%s'; the kernel's scalars are {%s}", config.begin()->first, spec_.scalars));
  }

  bool BindScalar(const KernelScalar& scalar, const std::string& text, TensordScalar& out) {
    if (scalar.type == "f32") return ParseFloatScalar<float, uint32_t>(text, out.f32);
    if (scalar.type == "f64") return ParseFloatScalar<double, uint64_t>(text, out.f64);
    const bool is_signed = scalar.type == "i32";
    if (!(is_signed ? absl::SimpleAtoi(text, &out.i32) : absl::SimpleAtoi(text, &out.u32))) {
      return false;
    }
    variables_[scalar.name] = is_signed ? int64_t{out.i32} : int64_t{out.u32};
    return true;
  }

  absl::Status BindTensors(const char* role, const std::vector<TensorPattern>& patterns,
                           const std::vector<Shape>& shapes, bool shareable) {
    if (shapes.size() != patterns.size()) {
      return absl::InvalidArgumentError(
          absl::StrFormat("expected %d %ss, got %d; the signature is %s", patterns.size(), role,
                          shapes.size(), spec_.signature));
    }
    for (size_t i = 0; i < shapes.size(); ++i) {
      TD_RETURN_IF_ERROR(
          Within(absl::StrCat(role, " ", i), BindTensor(patterns[i], shapes[i], shareable)));
    }
    return absl::OkStatus();
  }

  absl::Status BindTensor(const TensorPattern& pattern, const Shape& shape, bool shareable) {
    std::span<const int64_t> sizes = shape.dims();
    const bool has_batch = batched_ && pattern.batchable &&
                           sizes.size() == pattern.sizes.size() + 1 &&
                           sizes.front() == arguments_.batch_count;
    if (has_batch) sizes = sizes.subspan(1);
    const std::string known = KnownVariables();
    if (!shape.is_array() || shape.element_type() != pattern.type || !MatchSizes(pattern, sizes)) {
      return absl::InvalidArgumentError(
          absl::StrFormat("expected %s with %s, got %s", pattern.text, known, shape.ToString()));
    }
    if (batched_ && !has_batch && !shareable) {
      return absl::InvalidArgumentError(
          pattern.batchable ? absl::StrFormat("expected a leading dimension of %d, got %s",
                                              arguments_.batch_count, shape.ToString())
                            : absl::StrCat(pattern.text, " cannot be batched"));
    }
    const size_t index = bound_tensors_++;
    if (tensord_set_shape(&arguments_.tensors[index], static_cast<int>(sizes.size()), sizes.data(),
                          nullptr) == 0) {
      return absl::InvalidArgumentError(
          absl::StrFormat("expected sizes of at most %d, got %s", INT32_MAX, shape.ToString()));
    }
    if (has_batch) arguments_.batch_strides[index] = shape.strides().front();
    return absl::OkStatus();
  }

  bool MatchSizes(const TensorPattern& pattern, std::span<const int64_t> sizes) {
    if (sizes.size() != pattern.sizes.size()) return false;
    for (size_t axis = 0; axis < sizes.size(); ++axis) {
      const std::string& size = pattern.sizes[axis];
      const bool matches = IsSizeName(size)
                               ? variables_.emplace(size, sizes[axis]).first->second == sizes[axis]
                               : size == absl::StrCat(sizes[axis]);
      if (!matches) return false;
    }
    return true;
  }

  absl::Status CheckConditions() const {
    TD_ASSIGN_OR_RETURN(const auto conditions,
                        EvaluateKernelExpressions(spec_.conditions, variables_));
    for (const KernelValue& condition : conditions) {
      if (condition.value.value_or(0) == 0) {
        return absl::InvalidArgumentError(
            absl::StrCat("expected ", condition.text, ", got ", KnownVariables()));
      }
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Dims> Evaluate(const SizeField& field) const {
    TD_ASSIGN_OR_RETURN(const auto values,
                        EvaluateKernelExpressions(spec_.*field.text, variables_));
    Dims sizes(field.count, field.absent);
    for (size_t i = 0; i < values.size(); ++i) {
      sizes[i] = values[i].value.value_or(-1);
      if (sizes[i] < field.least || sizes[i] > field.most[i]) {
        return absl::InvalidArgumentError(
            absl::StrFormat("%s: expected %s to be from %d to %d, got %s", field.name,
                            values[i].text, field.least, field.most[i], KnownVariables()));
      }
    }
    return sizes;
  }

  absl::StatusOr<CustomKernelCall> MakeCall() const {
    CustomKernelCall call{.name = spec_.name};
    call.arguments.assign(reinterpret_cast<const char*>(&arguments_), sizeof arguments_);
    TD_ASSIGN_OR_RETURN(const Dims workspace, Evaluate(kWorkspaceField));
    TD_ASSIGN_OR_RETURN(const Dims shared, Evaluate(kSharedField));
    TD_ASSIGN_OR_RETURN(call.grid, Evaluate(kGridField));
    TD_ASSIGN_OR_RETURN(call.block, Evaluate(kBlockField));
    TD_RETURN_IF_ERROR(CheckAtMost(
        "threads in a block", call.block[0] * call.block[1] * call.block[2], kMaxBlockThreads));
    call.workspace_bytes = workspace.front();
    call.shared_bytes = shared.front();
    return call;
  }

  std::string KnownVariables() const {
    return absl::StrJoin(variables_, ", ", absl::PairFormatter("="));
  }

  const CustomKernelSpec& spec_;
  TensordKernelArguments arguments_;
  KernelVariables variables_;
  bool batched_ = false;
  size_t bound_tensors_ = 0;
};

}  // namespace

absl::Status ValidateCustomKernel(const CustomKernelSpec& spec) {
  return Within(KernelLabel(spec), ValidateSpec(spec));
}

absl::StatusOr<CustomKernelCall> BindCustomKernel(const CustomKernelSpec& spec,
                                                  const std::vector<Shape>& operands,
                                                  const std::vector<Shape>& results,
                                                  const std::string& backend_config) {
  return Within(KernelLabel(spec), CallBinder(spec).Bind(operands, results, backend_config));
}

}  // namespace tensord
