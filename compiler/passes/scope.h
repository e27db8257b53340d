// Changes a loop of a flat module where it stands.
#pragma once

#include <absl/container/flat_hash_map.h>

#include "hlo/builder.h"

namespace tensord::compiler::attention {

// The loops that have dots in their bodies, and share their first state with nothing.
std::vector<hlo::Op> LoopsWithProducts(const hlo::Computation& computation);

class LoopEditor {
 public:
  // Nothing else may use the tuple that the loop starts from.
  LoopEditor(hlo::Module& module, hlo::Op loop);

  hlo::Op loop() const { return loop_; }
  hlo::Computation& body() const { return *loop_->called[1]; }
  hlo::Builder& b() { return b_; }  // Adds to the body.

  // An element of the state: before the loop, and after a pass.
  hlo::Op& Initial(int64_t element) const { return loop_->operand(0)->operands[element]; }
  hlo::Op& Next(int64_t element) const { return body().root->operands[element]; }

  // Adds an element that the body passes on unchanged, and gives the body's read of it.
  hlo::Op Append(hlo::Op initial);
  // The same, unless the loop has such an element already.
  hlo::Op Import(hlo::Op outer);
  // `op` again in the body, with other operands.
  hlo::Op Copy(hlo::Op op, std::vector<hlo::Op> operands);
  // The users of `old` get `value`, at Finish.
  void Replace(hlo::Op old, hlo::Op value) { replacements_[old] = value; }

  absl::Status Finish();

 private:
  hlo::Op loop_;
  hlo::Builder b_;
  absl::flat_hash_map<hlo::Op, hlo::Op> replacements_;
};

}  // namespace tensord::compiler::attention
