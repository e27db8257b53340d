// Whether a value is better computed wherever it is used, or stored once and loaded.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/inlined_vector.h>

#include <cstdint>

#include "core/plan/target.h"
#include "hlo/ir/module.h"

namespace tensord::compiler {

class RecomputationCosts {
 public:
  RecomputationCosts(const hlo::Computation& computation, const Target& target);

  // `evaluations` is how many elements of it its users would compute in all.
  bool IsWorthRecomputing(const hlo::Instruction& op, double evaluations) const;

 private:
  struct Source {
    const hlo::Instruction* array;
    int64_t bytes;  // Those that are read.
  };

  // How a value follows from arrays that are likely to be stored.
  struct Recipe {
    absl::InlinedVector<Source, 4> sources;
    int work = 0;  // Simple operations for each element.

    void Add(Source source);
    int64_t Bytes() const;
  };

  Recipe RecipeFor(const hlo::Instruction& op) const;

  bool on_gpu_;
  // Where a chain grows too costly, the value is its own source.
  absl::flat_hash_map<const hlo::Instruction*, Recipe> recipes_;
};

}  // namespace tensord::compiler
