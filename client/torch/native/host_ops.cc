// Small integers that came from the client are computed with there. A generation loop keeps its
// tokens and masks in such tensors, whose sizes change at every step and would each need a compile.
#include <ATen/ATen.h>

#include <algorithm>
#include <unordered_map>

#include "client/torch/native/access.h"
#include "client/torch/native/planned_op.h"
#include "client/torch/native/trace.h"

namespace tensord::pytorch {
namespace {

bool IsSmallInteger(const at::Tensor& tensor) {
  return at::isIntegralType(tensor.scalar_type(), /*includeBool=*/true) &&
         tensor.numel() <= kMostHostElements &&
         tensor.storage().nbytes() <= kMostHostElements * sizeof(int64_t);
}

// Gives false as soon as `visit` does.
template <typename Visit>
bool AllTensors(const c10::IValue& argument, const Visit& visit) {
  if (argument.isTensor()) return !argument.toTensor().defined() || visit(argument.toTensor());
  return !argument.isList() ||
         std::ranges::all_of(argument.toListRef(), [&](const c10::IValue& element) {
           return AllTensors(element, visit);
         });
}

// Whether the operands are all here, and do not broadcast to a large result. A script that has just
// waited also fetches those that it combines with one from here, so that a loop's flags come to
// stay.
bool FitsHost(const c10::OperatorHandle& op, std::span<const c10::IValue> arguments) {
  c10::SmallVector<int64_t, 6> sizes;  // From the last axis.
  bool uses_host = false;
  bool needs_fetch = false;
  const auto fits = [&](const at::Tensor& tensor) {
    if (!IsRemote(tensor)) return tensor.dim() == 0;
    if (!IsSmallInteger(tensor)) return false;
    if (IsOnHost(tensor) || CellOf(tensor).value == nullptr) {
      uses_host = true;
    } else {
      needs_fetch = true;
      if (op.schema().is_mutable() || !Trace::Of(tensor.device().index()).HasJustWaited())
        return false;
    }
    sizes.resize(std::max<size_t>(sizes.size(), tensor.dim()), 1);
    for (int64_t i = 0; i < tensor.dim(); ++i) sizes[i] = std::max(sizes[i], tensor.size(-1 - i));
    return true;
  };
  return std::ranges::all_of(arguments,
                             [&](const c10::IValue& each) { return AllTensors(each, fits); }) &&
         (uses_host || !needs_fetch) &&
         (c10::multiply_integers(sizes) <= kMostHostElements ||
          op.operator_name().name == "aten::cat");
}

c10::IValue OnCpu(const c10::IValue& argument) {
  if (argument.isTensor() && IsRemote(argument.toTensor())) return Download(argument.toTensor());
  if (!argument.isList()) return argument;
  c10::impl::GenericList list(argument.toList().elementType());
  for (const c10::IValue& element : argument.toListRef()) list.push_back(OnCpu(element));
  return list;
}

// A copy of the tensor's whole storage.
at::Tensor CopyOfStorage(const at::Tensor& tensor) {
  const auto count = static_cast<int64_t>(tensor.storage().nbytes() / tensor.itemsize());
  const at::Tensor block = at::zeros({count}, at::device(at::kCPU).dtype(tensor.scalar_type()));
  if (const ValuePtr& value = CellOf(tensor).value) {
    std::memcpy(block.data_ptr(), value->host.const_data_ptr(),
                std::min(block.nbytes(), value->host.nbytes()));
  }
  return block;
}

}  // namespace

bool TryOnHost(const c10::OperatorHandle& op, torch::jit::Stack& stack) {
  const std::span<c10::IValue> arguments = std::span(stack).last(op.schema().arguments().size());
  if (!FitsHost(op, arguments)) return false;
  int device = 0;
  torch::jit::Stack on_cpu;
  for (const c10::IValue& argument : arguments) {
    AllTensors(argument, [&](const at::Tensor& tensor) {
      if (IsRemote(tensor)) device = tensor.device().index();
      return true;
    });
    on_cpu.push_back(OnCpu(argument));
  }
  // Of these ops, only a first argument is ever written.
  if (op.schema().is_mutable()) {
    const at::Tensor target = arguments[0].toTensor();
    if (!IsRemote(target) || target.storage().nbytes() % target.itemsize() != 0) return false;
    const at::Tensor block = CopyOfStorage(target);
    const at::Tensor view = SameViewOf(block, target);
    on_cpu[0] = view;
    op.callBoxed(on_cpu);
    const bool is_all = view.storage_offset() == 0 && view.numel() == block.numel() &&
                        view.is_non_overlapping_and_dense();
    CellOf(target).value = HostValue(is_all ? view : block);
    torch::jit::drop(stack, arguments.size() - 1);
    return true;
  }
  op.callBoxed(on_cpu);
  torch::jit::drop(stack, arguments.size());
  for (const c10::IValue& result : on_cpu)
    stack.emplace_back(TensorOf(HostValue(result.toTensor()), device));
  return true;
}

}  // namespace tensord::pytorch
