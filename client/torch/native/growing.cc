// Arrays that grow at every step, as a cache of keys and values does, without a compile for each
// length. Such an array lies at the start of a larger one, whose size doubles when it is full.
#include <ATen/ATen.h>

#include <bit>

#include "client/torch/native/access.h"
#include "client/torch/native/planned_op.h"
#include "client/torch/native/trace.h"

namespace tensord::pytorch {
namespace {

constexpr uint64_t kLeastCapacity = 256;

// Of the array that this thread grew last.
thread_local int64_t latest_length = -1;
thread_local int64_t latest_capacity = 0;

// Null unless the tensor is all of its storage's value.
ValuePtr WholeValue(const at::Tensor& tensor) {
  if (!IsRemote(tensor)) return nullptr;
  const ValuePtr& value = CellOf(tensor).value;
  return value != nullptr && value->form->IsAllOf(tensor) ? value : nullptr;
}

at::Tensor CallOwnOp(const char* name, torch::jit::Stack arguments) {
  c10::Dispatcher::singleton().findSchemaOrThrow(name, "").callBoxed(arguments);
  return arguments[0].toTensor();
}

bool CanBeAppended(const at::Tensor& old, const at::Tensor& added, int64_t axis) {
  Dims sizes = old.sizes().vec();
  if (added.dim() != old.dim()) return false;
  sizes[axis] = added.size(axis);
  return added.sizes() == sizes && added.scalar_type() == old.scalar_type() &&
         added.device() == old.device() && added.numel() > 0;
}

// The first `length` along the axis, of a row-major tensor that nothing will write to.
ValuePtr StartOf(at::Tensor padded, int64_t axis, int64_t length) {
  Dims sizes = padded.sizes().vec();
  sizes[axis] = length;
  auto value = std::make_shared<Value>(Form::RowMajor(padded.scalar_type(), sizes));
  value->padded = std::move(padded);
  value->joined_axis = axis;
  return value;
}

at::Tensor Appended(const Value& value, const at::Tensor& old, const at::Tensor& added,
                    int64_t axis) {
  Dims sizes = old.sizes().vec();
  sizes[axis] += added.size(axis);
  at::Tensor padded = value.padded.defined() ? value.padded : old;
  if (padded.size(axis) < sizes[axis]) {
    Dims widths(2 * (old.dim() - axis));
    widths.back() =
        static_cast<int64_t>(std::max(std::bit_ceil<uint64_t>(sizes[axis]), kLeastCapacity)) -
        padded.size(axis);
    padded = at::constant_pad_nd(padded, widths);
  }
  latest_length = sizes[axis];
  latest_capacity = padded.size(axis);
  padded = CallOwnOp("tensord::placed", {padded, added, axis, old.size(axis)});
  return TensorOf(StartOf(std::move(padded), axis, sizes[axis]), old.device().index());
}

struct PaddedView {
  at::Tensor tensor;
  int64_t axis;
};

// The same view of the larger array, if it has all of the growing axis as one of its own.
std::optional<PaddedView> Padded(const at::Tensor& view) {
  const ValuePtr value = IsRemote(view) ? CellOf(view).value : nullptr;
  if (value == nullptr || !value->padded.defined() || view.scalar_type() != value->form->type ||
      view.storage_offset() != 0 || view.is_conj() || view.is_neg()) {
    return std::nullopt;
  }
  const int64_t length = value->form->shape.dim(value->joined_axis);
  const int64_t step = value->form->strides[value->joined_axis];
  const int64_t capacity = value->padded.size(value->joined_axis);
  Dims sizes = view.sizes().vec();
  Dims strides = view.strides().vec();
  std::optional<int64_t> axis;
  int64_t inner_reach = 0;
  for (int64_t i = 0; i < view.dim(); ++i) {
    if (!axis && sizes[i] == length && strides[i] == step) {
      axis = i;
      sizes[i] = capacity;
    } else if (sizes[i] == 1 || strides[i] % (length * step) == 0) {
      strides[i] = sizes[i] == 1 ? 0 : strides[i] / length * capacity;
    } else {
      inner_reach += (sizes[i] - 1) * strides[i];
    }
  }
  if (!axis || inner_reach >= step) return std::nullopt;
  return PaddedView{value->padded.as_strided(sizes, strides), *axis};
}

}  // namespace

// An array is growing if it was itself joined along that axis, by an earlier program.
bool TryToGrow(torch::jit::Stack& stack) {
  const c10::ArrayRef<c10::IValue> parts = stack[stack.size() - 2].toListRef();
  if (parts.size() != 2) return false;
  const at::Tensor old = parts[0].toTensor();
  const at::Tensor added = parts[1].toTensor();
  const ValuePtr value = WholeValue(old);
  const int64_t axis = stack.back().toInt() + (stack.back().toInt() < 0 ? old.dim() : 0);
  if (value == nullptr || axis < 0 || value->joined_axis != axis || old.requires_grad() ||
      !CanBeAppended(old, added, axis) || Trace::Of(old.device().index()).IsPending(*value)) {
    return false;
  }
  at::Tensor result;
  if (at::isIntegralType(old.scalar_type(), /*includeBool=*/true) &&
      old.numel() + added.numel() <= kMostHostElements) {
    const at::Tensor last = Download(added);
    result = TensorOf(HostValue(at::cat({Download(old), last}, axis)), old.device().index());
  } else if (old.is_contiguous() && old.dim() >= 3 && !at::GradMode::is_enabled()) {
    result = Appended(*value, old, added, axis);
  } else {
    return false;
  }
  torch::jit::drop(stack, 2);
  stack.emplace_back(std::move(result));
  return true;
}

void NoteJoined(const at::Tensor& result, int64_t axis) {
  if (const ValuePtr value = WholeValue(result); value != nullptr && !value->padded.defined())
    value->joined_axis = axis < 0 ? axis + result.dim() : axis;
}

bool TryToCopyGrown(const at::Tensor& target, const at::Tensor& source) {
  const std::optional<PaddedView> view = Padded(source);
  if (!view || CellOf(target).value != nullptr || target.sizes() != source.sizes() ||
      !target.is_contiguous() || target.nbytes() != target.storage().nbytes() || target.is_conj() ||
      target.is_neg()) {
    return false;
  }
  at::Tensor copy = at::empty(view->tensor.sizes(), target.options()).copy_(view->tensor);
  Write(target, StartOf(std::move(copy), view->axis, target.size(view->axis)));
  return true;
}

// A beam search reorders its cache in this way.
bool TryToSelectFromGrown(torch::jit::Stack& stack) {
  constexpr size_t kArguments = 3;
  const std::span<const c10::IValue> given = std::span(stack).last(kArguments);
  const at::Tensor source = given[0].toTensor();
  const std::optional<PaddedView> view = Padded(source);
  if (!view || at::maybe_wrap_dim(given[1].toInt(), source.dim()) == view->axis) return false;
  at::Tensor picked = view->tensor.index_select(given[1].toInt(), given[2].toTensor()).contiguous();
  torch::jit::drop(stack, kArguments);
  stack.emplace_back(TensorOf(StartOf(std::move(picked), view->axis, source.size(view->axis)),
                              source.device().index()));
  return true;
}

// Attention turns a mask of truth values into one of numbers in this way.
bool TryToChooseForGrown(torch::jit::Stack& stack) {
  constexpr size_t kArguments = 3;
  const std::span<const c10::IValue> given = std::span(stack).last(kArguments);
  const at::Tensor mask = given[0].toTensor();
  if (!IsRemote(mask) || mask.dim() < 2 || mask.size(-1) != latest_length || !IsOnHost(mask) ||
      given[1].toTensor().dim() > 0 || given[2].toTensor().dim() > 0) {
    return false;
  }
  const int64_t length = std::exchange(latest_length, -1);  // So that the op below stays plain.
  const at::Tensor longer =
      at::constant_pad_nd(Download(mask).contiguous(), {0, latest_capacity - length});
  at::Tensor chosen = at::where(TensorOf(HostValue(longer), mask.device().index()),
                                given[1].toTensor(), given[2].toTensor());
  torch::jit::drop(stack, kArguments);
  stack.emplace_back(
      TensorOf(StartOf(std::move(chosen), mask.dim() - 1, length), mask.device().index()));
  return true;
}

bool TryToAttendToGrown(torch::jit::Stack& stack) {
  constexpr size_t kArguments = 8;
  constexpr int64_t kLengthAxis = 2;
  const std::span<const c10::IValue> given = std::span(stack).last(kArguments);
  const at::Tensor query = given[0].toTensor();
  const std::optional<PaddedView> keys = Padded(given[1].toTensor());
  const std::optional<PaddedView> values = Padded(given[2].toTensor());
  if (!keys || keys->axis != kLengthAxis) return false;
  const auto fits = [&](const std::optional<PaddedView>& view, int64_t axis) {
    return view && view->axis == axis && view->tensor.size(axis) == keys->tensor.size(kLengthAxis);
  };
  const bool has_mask = given[3].isTensor() && given[3].toTensor().defined();
  const std::optional<PaddedView> mask = has_mask ? Padded(given[3].toTensor()) : std::nullopt;
  const bool needs_gradient = std::ranges::any_of(given.first(4), [](const c10::IValue& each) {
    return each.isTensor() && each.toTensor().defined() && each.toTensor().requires_grad();
  });
  if (!fits(values, kLengthAxis) || (has_mask && !fits(mask, given[3].toTensor().dim() - 1)) ||
      given[4].toDouble() != 0 || given[5].toBool() || needs_gradient) {
    return false;
  }
  const at::Tensor result =
      CallOwnOp("tensord::attend_to_first",
                {query, keys->tensor, values->tensor, mask ? mask->tensor : c10::IValue(),
                 given[1].toTensor().size(kLengthAxis), given[7]});
  torch::jit::drop(stack, kArguments);
  const at::Tensor none;  // The rest serve only the gradient.
  torch::jit::push(stack, result, none, none, none, 0, 0, none, none, none);
  return true;
}

}  // namespace tensord::pytorch
