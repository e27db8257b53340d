#pragma once

#include <absl/container/flat_hash_map.h>

#include <vector>

#include "hlo/builder/builder.h"

namespace tensord::compiler {

// Builds the computation in which a kernel finds its views of arrays. The reindexing, dynamic
// slices and gathers that lead to each value move into it, so that the arrays are read where they
// are.
class KernelInputs {
 public:
  explicit KernelInputs(hlo::Module& module) : inner_(module, "inputs") {}

  // With a `run`, each so many elements of the last axis are neighbours in memory, and start on a
  // multiple of that. Where the views do not give that, the value is stored so that it does.
  void Add(hlo::Op value, int64_t run = 0);

  hlo::Computation* Finish(hlo::Builder& outer);
  const std::vector<hlo::Op>& operands() const { return operands_; }

 private:
  hlo::Op Parameter(hlo::Op array);
  hlo::Op Copy(hlo::Op op, hlo::Op base);

  hlo::Builder inner_;
  std::vector<hlo::Op> views_;
  std::vector<hlo::Op> operands_;
  absl::flat_hash_map<hlo::Op, hlo::Op> parameters_;
};

}  // namespace tensord::compiler
