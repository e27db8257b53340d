// The expansions behind ExpandRareOps. Each builds the replacement of one instruction, whose
// operands and results have passed CheckExpandable.
#pragma once

#include <absl/status/statusor.h>

#include "compiler/expanders/expr.h"
#include "compiler/pass.h"

namespace tensord::compiler::expanders {

Op ExpandBatchNormInference(Builder& b, Op norm);
Op ExpandBatchNormTraining(Builder& b, Op norm);
Op ExpandBatchNormGrad(Builder& b, Op norm);
Op ExpandCholesky(Builder& b, Op cholesky, const Job& job);
Op ExpandTriangularSolve(Builder& b, Op solve, const Job& job);
Op ExpandFft(Builder& b, Op fft, const Job& job);
Op ExpandRngBitGenerator(Builder& b, Op generator);
Op ExpandSelectAndScatter(Builder& b, Op op);
Op ExpandTopK(Builder& b, Op topk);

// Of custom calls, whose shapes nothing has checked yet.
Op ExpandApproxTopK(Builder& b, Op call);
Op ExpandEig(Builder& b, Op call, const Job& job);
Op ExpandEigh(Builder& b, Op call, const Job& job);
Op ExpandHessenberg(Builder& b, Op call, const Job& job);
Op ExpandLu(Builder& b, Op call, const Job& job);
Op ExpandPivotedQr(Builder& b, Op call, const Job& job);
Op ExpandQr(Builder& b, Op call, const Job& job);
Op ExpandReflectorProduct(Builder& b, Op call, const Job& job);
Op ExpandSchur(Builder& b, Op call, const Job& job);
Op ExpandSvd(Builder& b, Op call, const Job& job);
Op ExpandTridiagonal(Builder& b, Op call, const Job& job);

// Where the k largest or smallest of each row are, in order. `x` is not empty.
Expr TopPositions(Expr x, int64_t k, bool largest);

// For each element of a scatter's update, its row-major position in the input; -1 if its window
// does not fit, as the whole window is then dropped.
Expr ScatterTargets(hlo::Indexing indexing, Expr input, Expr indices, Expr update);

// These take any computation, and run it in loops.
Op ReduceInLoops(Builder& b, Op reduce);
Op ReduceWindowInLoops(Builder& b, Op reduce);
Op ScatterInLoops(Builder& b, Op scatter);

// Replaces every rng. It works on the whole module, as loops have to carry a seed.
absl::StatusOr<bool> ExpandRngs(hlo::Module& module);

}  // namespace tensord::compiler::expanders
