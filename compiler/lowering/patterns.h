// A product with its epilogue. CallLibraries finds these in a program.
#pragma once

#include <absl/functional/function_ref.h>

#include <optional>
#include <vector>

#include "compiler/index/index_map.h"
#include "core/plan/activation.h"
#include "hlo/builder/builder.h"

namespace tensord::compiler {

// Whether an instruction has no more than this many uses, so that a pattern can swallow it.
using UsedAtMost = absl::FunctionRef<bool(hlo::Op, int)>;

// The first operand of `op`, if that is not null and has this opcode; else null.
inline hlo::Op OperandOf(hlo::Op op, hlo::Opcode opcode) {
  return op != nullptr && op->opcode == opcode ? op->operand(0) : nullptr;
}

// activation(product + bias + addend), where all but the dot or convolution may be absent.
struct FusedProduct {
  hlo::Op product = nullptr;
  hlo::Op bias = nullptr;  // A vector along the minor axis.
  hlo::Op addend = nullptr;
  Activation activation = Activation::kNone;
};

std::optional<FusedProduct> MatchProduct(hlo::Op root, UsedAtMost used_at_most);

// A dot of f32 that is multiplied by up to two scales, and then perhaps rounded to 16 bits.
struct ScaledProduct {
  // A scale is a broadcast of a scalar, or of an array along free axes of one operand.
  enum class Along : uint8_t { kNothing, kRows, kColumns };
  struct Scale {
    hlo::Op broadcast;
    Along along;
  };

  hlo::Op dot = nullptr;
  std::vector<Scale> scales;  // No two along the same side.
};

// Null for a bare dot.
std::optional<ScaledProduct> MatchScaledProduct(hlo::Op root, UsedAtMost used_at_most);

// The view through as many reindexing ops as possible that `accepts`.
std::optional<View> FarthestView(hlo::Op op, absl::FunctionRef<bool(const StridedView&)> accepts);

// Such a view of matrices [batch..., rows, columns] that a BLAS can read. There always is one.
View MatrixView(hlo::Op op);

}  // namespace tensord::compiler
