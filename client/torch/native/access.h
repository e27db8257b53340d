// Reads and writes tensors, which are PyTorch's own views of a storage's value.
#pragma once

#include <ATen/core/Tensor.h>

#include "client/torch/native/value.h"

namespace tensord::pytorch {

// Integers up to this many elements are kept, and computed with, on the client.
inline constexpr int64_t kMostHostElements = 16'384;

// With nothing in it. In allocator.cc.
at::Tensor NewTensor(c10::IntArrayRef sizes, c10::IntArrayRef strides, at::ScalarType type,
                     int device);
// A tensor that is all of the value.
at::Tensor TensorOf(ValuePtr value, int device);

// The tensor's elements, pending or in a buffer. Its conjugate and negative bits are ignored, here
// and below.
ValuePtr Read(const at::Tensor& tensor);
// The form that a value must have to be written into the tensor.
const Form* FormToWrite(const at::Tensor& tensor);
void Write(const at::Tensor& tensor, ValuePtr value);

// A view of `block`, a CPU tensor, as `like` is of its own storage.
at::Tensor SameViewOf(const at::Tensor& block, const at::Tensor& like);
// Whether the tensor's elements are known without asking the daemon.
bool IsOnHost(const at::Tensor& tensor);
// A CPU tensor that must not be changed. Waits for the device unless IsOnHost.
at::Tensor Download(const at::Tensor& tensor);
// From a CPU tensor of the same sizes, which may be changed afterwards.
void Upload(const at::Tensor& source, const at::Tensor& tensor);
// The value takes over the CPU tensor, which must be dense and at the start of its storage.
ValuePtr HostValue(at::Tensor data);

}  // namespace tensord::pytorch
