// The kernel of every op that the Python package has a rule for.
//
// Python is asked once for each signature: the operands' types, sizes and strides, and all other
// arguments but the numbers. Its plan has a fragment, and says where the fragment's results go.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <cstdint>
#include <vector>

namespace tensord::pytorch {

struct OpOptions {
  // The arguments whose numbers may change without a compile. So may a CPU tensor of rank 0.
  std::vector<int64_t> numbers;
  bool is_random = false;
  bool is_product = false;    // Its precision follows PyTorch's settings for TF32.
  bool runs_on_host = false;  // If all its operands are small integers that the client has.
};

void RegisterPlannedOp(const c10::OperatorHandle& op, OpOptions options);

// These take the op's arguments from the stack and push its results, or leave it and give false.

// In host_ops.cc.
bool TryOnHost(const c10::OperatorHandle& op, torch::jit::Stack& stack);
// In growing.cc: `cat`, `index_select`, `where`, and the fused attention.
bool TryToGrow(torch::jit::Stack& stack);
bool TryToSelectFromGrown(torch::jit::Stack& stack);
bool TryToChooseForGrown(torch::jit::Stack& stack);
bool TryToAttendToGrown(torch::jit::Stack& stack);
// Likewise for `copy_`.
bool TryToCopyGrown(const at::Tensor& target, const at::Tensor& source);
// For the result of a `cat`.
void NoteJoined(const at::Tensor& result, int64_t axis);

}  // namespace tensord::pytorch
