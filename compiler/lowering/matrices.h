// A dot or convolution in the few forms that libraries and the emitter take.
#pragma once

#include <absl/container/flat_hash_set.h>

#include <cstdint>
#include <optional>

#include "compiler/index/index_map.h"
#include "core/plan/target.h"
#include "hlo/builder/builder.h"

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
  // Whether it is stored with a free axis minor to the contracted ones.
  bool FreeIsMinor(bool otherwise) const;
  // As [batch..., free, contracted] or, if it is the right one, [batch..., contracted, free], with
  // zeros up to these multiples. If that takes a copy, it is one that keeps the minor axis.
  hlo::Op AsMatrices(hlo::Builder& b, const Dims& batch_dims, bool right, int64_t free_multiple = 1,
                     int64_t contracted_multiple = 1) const;
};

DotOperand LeftOf(const hlo::Instruction& dot);
DotOperand RightOf(const hlo::Instruction& dot);

// What a dot's or convolution's products are summed in.
ElementType AccumulatorType(const hlo::Instruction& op);

// A convolution's operands as [batch, spatial..., feature] and [spatial..., input, output], with
// the filter's reversal done.
hlo::Op FeaturesLast(hlo::Builder& b, const hlo::Instruction& convolution);
hlo::Op FilterOutputsLast(hlo::Builder& b, const hlo::Instruction& convolution);
// The spec for those operands and a result [batch, spatial..., feature].
hlo::ConvolutionSpec FeaturesLastSpec(hlo::ConvolutionSpec spec);
// The result's axes for batch, spatial... and feature.
Dims OutputAxes(const hlo::ConvolutionSpec& spec);
// Takes a result [batch, spatial..., feature] to the convolution's own order and type.
hlo::Op AsResultOf(hlo::Builder& b, const hlo::Instruction& convolution, hlo::Op features_last);

// Applies the padding and base dilation of `window`, and removes them from it.
hlo::Op PadForWindow(hlo::Builder& b, hlo::Op x, hlo::Op value, hlo::Window& window);

// The window of a convolution over all axes of FeaturesLast.
hlo::Window WithBatchAndFeature(hlo::Window window);

// Zeros at the end of one axis.
hlo::Op PadToMultiple(hlo::Builder& b, hlo::Op x, int64_t axis, int64_t multiple);

// A CPU's generated kernel keeps its sums in registers over the whole depth, which wins where many
// rows repay packing all of the right operand first.
bool IsBetterGenerated(const hlo::Instruction& dot, const Target& target);

// On a CPU, the products in loops whose right operand is the same in every pass. They are best
// generated, since it is then packed once, ahead of the loop.
absl::flat_hash_set<hlo::Op> ProductsWithFixedWeights(const hlo::Module& module,
                                                      const Target& target);

}  // namespace tensord::compiler
