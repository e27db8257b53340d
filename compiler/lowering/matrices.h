// A dot or convolution in the few forms that libraries and the emitter take.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <optional>

#include "compiler/index/index_map.h"
#include "hlo/builder.h"

namespace tensord::compiler {

struct DotOperand {
  hlo::Op value;
  Dims batch;
  Dims free;
  Dims contracting;

  int64_t FreeSize() const;
  int64_t ContractedSize() const;
  // Its axes from major to minor, as the array behind its transposes is stored.
  Dims MemoryOrder() const;
  // As [batch..., free, contracted] or, if it is the right one, [batch..., contracted, free]. If
  // that takes a copy, it is one that keeps the minor axis.
  hlo::Op AsMatrices(hlo::Builder& b, const Dims& batch_dims, bool right) const;
};

DotOperand LeftOf(const hlo::Instruction& dot);
DotOperand RightOf(const hlo::Instruction& dot);

// What a dot's or convolution's products are summed in.
ElementType AccumulatorType(const hlo::Instruction& op);

// A convolution's operands as [batch, spatial..., feature] and [spatial..., input, output], with
// the filter's reversal done.
hlo::Op FeaturesLast(hlo::Builder& b, const hlo::Instruction& convolution);
hlo::Op FilterOutputsLast(hlo::Builder& b, const hlo::Instruction& convolution);
// Takes a result [batch, spatial..., feature] to the convolution's own order and type.
hlo::Op AsResultOf(hlo::Builder& b, const hlo::Instruction& convolution, hlo::Op features_last);

// Applies the padding and base dilation of `window`, and removes them from it.
hlo::Op PadForWindow(hlo::Builder& b, hlo::Op x, hlo::Op value, hlo::Window& window);

// The window of a convolution over all axes of FeaturesLast.
hlo::Window WithBatchAndFeature(hlo::Window window);

// How many instructions use each one.
absl::flat_hash_map<hlo::Op, int> CountUses(const hlo::Module& module);

}  // namespace tensord::compiler
