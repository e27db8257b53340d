// Autocast, with the rules that PyTorch has for CUDA.
#include <ATen/autocast_mode.h>
#include <torch/library.h>

#include "client/torch/native/value.h"

namespace tensord::pytorch {
namespace {

enum class CastRule : uint8_t { kLower, kF32, kF32Result, kWidest };

bool IsCast(const c10::IValue& argument) {
  return argument.isTensor() && at::autocast::is_eligible(argument.toTensor(), at::kPrivateUse1);
}

void CastTensors(c10::IValue& argument, at::ScalarType type) {
  if (IsCast(argument)) {
    argument = at::autocast::cached_cast(type, argument.toTensor(), at::kPrivateUse1);
  } else if (argument.isTensorList()) {
    const std::vector<at::Tensor> tensors = argument.toTensorVector();
    argument = at::autocast::cached_cast(type, at::TensorList(tensors), at::kPrivateUse1);
  }
}

template <CastRule kRule>
void CastAndCall(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::DispatchKey::AutocastPrivateUse1);
  const std::span<c10::IValue> arguments = std::span(*stack).last(op.schema().arguments().size());
  at::ScalarType type =
      kRule == CastRule::kF32 ? at::kFloat : at::autocast::get_autocast_dtype(at::kPrivateUse1);
  if (kRule == CastRule::kF32Result) {
    c10::IValue& result_type = arguments[op.schema().argumentIndexWithName("dtype").value()];
    if (IsCast(arguments[0]) && result_type.isNone()) result_type = at::kFloat;
    return op.callBoxed(stack);
  }
  for (const c10::IValue& argument : arguments) {
    if (kRule == CastRule::kWidest && IsCast(argument) &&
        argument.toTensor().scalar_type() == at::kFloat)
      type = at::kFloat;
  }
  for (c10::IValue& argument : arguments) CastTensors(argument, type);
  op.callBoxed(stack);
}

template <CastRule kRule>
void AddCastRule(torch::Library& library, const std::string& name,
                 const std::string& overload = "") {
  library.impl((overload.empty() ? name : name + "." + overload).c_str(),
               torch::CppFunction::makeFromBoxedFunction<CastAndCall<kRule>>());
}

}  // namespace

TORCH_LIBRARY_IMPL(_, AutocastPrivateUse1, library) {
  library.fallback(torch::CppFunction::makeFallthrough());
}

TORCH_LIBRARY_IMPL(aten, AutocastPrivateUse1, library) {
#define TD_LOWER(name, ...) AddCastRule<CastRule::kLower>(library, #name, #__VA_ARGS__);
#define TD_F32(name, ...) AddCastRule<CastRule::kF32>(library, #name, #__VA_ARGS__);
#define TD_F32_RESULT(name, ...) AddCastRule<CastRule::kF32Result>(library, #name, #__VA_ARGS__);
#define TD_WIDEST(name, ...) AddCastRule<CastRule::kWidest>(library, #name, #__VA_ARGS__);
  AT_FORALL_LOWER_PRECISION_FP(TD_LOWER)
  AT_FORALL_FP32(TD_F32)
  AT_FORALL_FP32_SET_OPT_DTYPE(TD_F32_RESULT)
  AT_FORALL_PROMOTE(TD_WIDEST)
  for (const char* overload : {"Scalar", "ScalarOpt_dim"})
    AddCastRule<CastRule::kF32>(library, "norm", overload);
}

}  // namespace tensord::pytorch
