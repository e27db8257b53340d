// Recognises attention, in whatever order of axes a program writes it.
#pragma once

#include <optional>

#include "compiler/job.h"
#include "compiler/lowering/patterns.h"

namespace tensord::compiler {

// softmax(scale * query key^T) value, perhaps causal, and perhaps with its result transposed.
struct Attention {
  struct Operand {
    hlo::Op value;
    // Its axes for batch, head, group, position and depth, or -1 for those that it lacks. The
    // queries of a group share their keys and values.
    Dims axes;
  };

  Operand query;
  Operand key;
  Operand value;
  Operand out;
  hlo::Op scores = nullptr;  // The two dots.
  hlo::Op weighted = nullptr;
  double scale = 1;
  bool causal = false;
};

std::optional<Attention> MatchAttention(hlo::Op root, UsedAtMost used_at_most);
// The same, if the target's library has a kernel for it.
std::optional<Attention> MatchLibraryAttention(hlo::Op root, UsedAtMost used_at_most,
                                               const Job& job);

// A view of an operand as [batch, head, position, depth], with each group's heads side by side, if
// an attention kernel can take it so.
std::optional<StridedView> AsHeads(const StridedView& view, const Dims& axes);

// The farthest view of the operand for which there is such a form, in that form.
std::optional<View> AttentionView(const Attention::Operand& operand);

}  // namespace tensord::compiler
