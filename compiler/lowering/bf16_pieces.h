// A product of f32 on tensor cores that take only bf16. Each operand is written as a sum of bf16
// pieces, each of which has the next eight bits, and the pieces' products are added up in f32.
#pragma once

#include <absl/functional/function_ref.h>

#include "hlo/builder/builder.h"

namespace tensord::compiler {

// Two pieces keep more digits than TF32 does, and three as many as f32.
inline constexpr int kPiecesForTf32 = 2;
inline constexpr int kPiecesForF32 = 3;

// Each operand is f32, or bf16 and so its own only piece. `multiply` takes a piece of each, and
// gives f32. NaNs and infinities end up where the plain product has them.
hlo::Op MultiplyInPieces(hlo::Builder& b, hlo::Op left, hlo::Op right, int pieces,
                         absl::FunctionRef<hlo::Op(hlo::Op, hlo::Op)> multiply);

}  // namespace tensord::compiler
