// What one call of a vendor library can compute. CallLibraries finds these in a program, and the
// plan builder finds them again in each library-call's computation.
#pragma once

#include <absl/functional/function_ref.h>

#include <optional>

#include "compiler/index/index_map.h"
#include "core/plan.h"
#include "hlo/builder.h"

namespace tensord::compiler {

// Whether an instruction has no more than this many uses, so that a pattern can swallow it.
using UsedAtMost = absl::FunctionRef<bool(hlo::Op, int)>;

// activation(product + bias + addend), where all but the dot or convolution may be absent.
struct FusedProduct {
  hlo::Op product = nullptr;
  hlo::Op bias = nullptr;  // A vector along the minor axis.
  hlo::Op addend = nullptr;
  Activation activation = Activation::kNone;
};

std::optional<FusedProduct> MatchProduct(hlo::Op root, UsedAtMost used_at_most);

// softmax(scale * query key^T) value, perhaps causal, and perhaps with its result transposed.
struct Attention {
  struct Operand {
    hlo::Op value;
    Dims axes;  // Its batch axes, then position and depth.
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

// The view through as many reindexing ops as possible that `accepts`.
std::optional<View> FarthestView(hlo::Op op, absl::FunctionRef<bool(const StridedView&)> accepts);

// Such a view of matrices [batch..., rows, columns] that a BLAS can read. There always is one.
View MatrixView(hlo::Op op);

// These axes of a view as [batch, head, position, depth], with ones for absent batch axes.
StridedView AsBatchAndHead(const StridedView& view, const Dims& axes);

// Such a view as [batch, head, position, depth], if there is one that an attention kernel can read.
std::optional<View> AttentionView(const Attention::Operand& operand);

}  // namespace tensord::compiler
