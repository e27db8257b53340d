// Which values a program needs, followed through its loops and branches. The module is flat.
#pragma once

#include <absl/container/flat_hash_set.h>

#include <utility>

#include "hlo/builder/builder.h"

namespace tensord::compiler {

class LiveValues {
 public:
  // The instructions of `ends` count as having no operands.
  explicit LiveValues(const hlo::Module& module, const absl::flat_hash_set<hlo::Op>& ends = {});

  bool Has(hlo::Op op) const { return ops_.contains(op); }
  // Of a tuple that goes into or comes out of a loop's body or a branch.
  bool HasElement(hlo::Op tuple, int64_t element) const {
    return elements_.contains({tuple, element});
  }

 private:
  absl::flat_hash_set<hlo::Op> ops_;
  absl::flat_hash_set<std::pair<hlo::Op, int64_t>> elements_;
};

// Drops the state of loops, and the arguments and results of branches, that nothing needs.
void DropDeadElements(hlo::Module& module);

}  // namespace tensord::compiler
