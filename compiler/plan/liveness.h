// Which arrays a fused computation's instructions stand for, and until when each is needed.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <utility>
#include <vector>

#include "compiler/plan/resources.h"
#include "hlo/ir/module.h"

namespace tensord::compiler {

// An array in memory: the instruction that defines it, and which of its results it is.
using Stored = std::pair<const hlo::Instruction*, int64_t>;

// True if the loop passes this element of its state on unchanged.
bool IsLoopInvariant(const hlo::Instruction& loop, int64_t element);

// The array behind aliases, tuple elements, barriers and invariant loop state.
Stored StoredAs(const hlo::Instruction* op);

// True if the instruction is no step, but only names arrays that exist.
bool TakesNoTime(const hlo::Instruction& op);

// What a step reads, with its operand tuples spread out.
std::vector<Stored> InputsOf(const hlo::Instruction& step);

// The operand, counted as in InputsOf, that this result of a step starts out as; or -1. Of a
// conditional, that is so in at least one branch.
int64_t UpdatedInput(const hlo::Instruction& step, int64_t result);

class Liveness {
 public:
  Liveness(const hlo::Computation& computation, Resources& resources);

  // The position of the last step that reads it; past the end for a result; -1 if none does.
  int64_t LastUse(Stored array) const;
  // The result of the computation that it is, or that steps can turn it into without moving it; or
  // -1.
  int64_t Destiny(Stored array) const;

 private:
  absl::flat_hash_map<Stored, int64_t> last_use_;
  absl::flat_hash_map<Stored, int64_t> destiny_;
};

}  // namespace tensord::compiler
