// Finds attention, and its gradient, from the dot that makes its scores.
//
//   S = Q K^T      Z = f(S)      P = softmax(Z)      O = P V
//   dP = dO V^T    dZ = P (dP - sum(P dP))    dS = g(dZ)    dQ = dS K    dK = dS^T Q    dV = P^T dO
//
// f and g are any elementwise functions, of other arrays and of positions too. Dropout may scale P
// where O and dV use it, and then scales dP as well.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>
#include <absl/status/statusor.h>

#include <memory>
#include <optional>
#include <vector>

#include "compiler/attention/elements.h"
#include "compiler/attention/softmax_probe.h"
#include "compiler/pass.h"

namespace tensord::compiler::attention {

// A dot that sums over an array of the size of the scores.
struct WeightedSum {
  hlo::Op dot = nullptr;
  Element weights;
  // The dot's result, after the views and the conversion that are its only users.
  Element result;
  Expr depth;
};

struct Match {
  // None has the size 1. Queries that share their keys, as grouped heads do, differ only in `rows`.
  Index batch;
  Index rows;
  Expr key;

  Element scores;
  Element logits;
  // All that is computed from the scores, up to the weighted sums.
  absl::flat_hash_set<hlo::Op> region;
  std::unique_ptr<SoftmaxProbe> probe;
  Dropout dropout;

  Element query;
  Element keys;
  Element values;
  Element output_gradient;  // dO, if any gradient is there.
  Expr depth;
  Expr value_depth;

  WeightedSum output;
  bool has_output = true;  // Else only the gradients need it, and its result stands for its form.
  std::optional<WeightedSum> query_gradient;
  std::optional<WeightedSum> key_gradient;
  std::optional<WeightedSum> value_gradient;

  std::vector<WeightedSum> Sums() const;  // The output comes first.
};

// All that uses the scores must be part of this pattern. The error is NOT_FOUND unless the program
// comes close, and otherwise tells the user what is amiss.
absl::StatusOr<Match> MatchFromScores(hlo::Op dot, const Graph& graph, ExprPool& pool);

}  // namespace tensord::compiler::attention
