// Builds the instructions that libraries run. Each function gives the value of its match's root.
#pragma once

#include <cstdint>

#include "compiler/job.h"
#include "compiler/lowering/attention.h"
#include "compiler/lowering/patterns.h"
#include "compiler/lowering/ragged_products.h"

namespace tensord::compiler {

// `root` is the match's product, or the end of its epilogue. The product must have LibraryTypes.
hlo::Op MakeLibraryProduct(hlo::Builder& b, int32_t call_id, hlo::Op root,
                           const FusedProduct& match, const Job& job);

// For a convolution of which IsGradientForLibrary holds.
hlo::Op MakeLibraryGradient(hlo::Builder& b, int32_t call_id, hlo::Op convolution, const Job& job);

// For a dot whose LibraryTypes are f8.
hlo::Op MakeScaledGemm(hlo::Builder& b, int32_t call_id, hlo::Op root, const ScaledProduct& match,
                       const Job& job);

// For a dot that has RaggedTypes.
hlo::Op MakeRaggedGemm(hlo::Builder& b, int32_t call_id, const RaggedProduct& match,
                       const Job& job);

// For a match of MatchLibraryAttention.
hlo::Op MakeLibraryAttention(hlo::Builder& b, int32_t call_id, hlo::Op root,
                             const Attention& match);

}  // namespace tensord::compiler
