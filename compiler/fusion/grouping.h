// Decides which instructions each kernel computes, and which values are stored.
#pragma once

#include <vector>

#include "compiler/fusion/old_values.h"
#include "core/plan/target.h"
#include "hlo/ir/module.h"

namespace tensord::compiler {

struct Group {
  // What it stores. The first, the hero, sets its loops and its place in the computation's order.
  std::vector<hlo::Instruction*> outputs;
  // All that it computes, users first. An instruction may be a member of several groups.
  std::vector<hlo::Instruction*> members;
};

// Without `fuse`, each group is one op with the scalar constants and reindexing that it reads.
std::vector<Group> GroupIntoKernels(const hlo::Module& module, const hlo::Computation& computation,
                                    const OldValueReads& old_reads, const Target& target,
                                    bool fuse);

}  // namespace tensord::compiler
