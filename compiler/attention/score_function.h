// Turns what a program does to whole arrays of scores into functions of one score, for a kernel.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <optional>
#include <vector>

#include "compiler/attention/match.h"

namespace tensord::compiler::attention {

// Every function takes the score, then dP, then one value of each of `arrays`. What depends on the
// score is computed in f32.
struct ScoreFunctions {
  hlo::Computation* masked = nullptr;
  hlo::Computation* unmasked = nullptr;  // For scores that no mask hides.
  // An iota among them stands for its position alone.
  std::vector<Element> arrays;
};

// They give the logit and, if there is dropout, its factor.
std::optional<ScoreFunctions> LogitFunctions(hlo::Module& module, const Match& match);

// They give these weights of a gradient. Between dP and the arrays they take three more values of
// the query's row: its largest logit, one over its sum of exponentials, and sum(P dP).
std::optional<ScoreFunctions> GradientFunctions(hlo::Module& module, const Match& match,
                                                const std::vector<Element>& weights);
inline constexpr int kRowValues = 3;

// Only `masked`, which gives a pred: false where a mask makes the logit so low that it has no
// weight beside any other.
ScoreFunctions VisibilityFunction(hlo::Module& module, const Match& match);

}  // namespace tensord::compiler::attention
