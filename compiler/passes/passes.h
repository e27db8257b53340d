// Passes that do not depend on the target. All but Flatten expect a flat module.
#pragma once

#include <cstdint>
#include <optional>

#include "compiler/pass.h"

namespace tensord::compiler {

// Makes the module flat: no calls, copies, tokens, nested tuples or layouts. The entry takes one
// row-major parameter for each leaf. The entry, loop bodies and branches end in a tuple of arrays;
// loops and branches take one, and have no other caller; and a branch is chosen by an s32. A
// barrier takes and gives such a tuple too.
absl::StatusOr<bool> Flatten(hlo::Module& module, const Job& job);

// Gives parameters and results the form that core/array/packing.h describes.
absl::StatusOr<bool> PackNibbles(hlo::Module& module, const Job& job);

// Applies the rules of rules.h once. At level 0, only those that later stages rely on.
absl::StatusOr<bool> Simplify(hlo::Module& module, const Job& job);
absl::StatusOr<bool> FoldConstants(hlo::Module& module, const Job& job);
absl::StatusOr<bool> RemoveDeadCode(hlo::Module& module, const Job& job);
absl::StatusOr<bool> MergeCommonInstructions(hlo::Module& module, const Job& job);

// Joins chains of concatenations, which would copy their first parts again and again.
absl::StatusOr<bool> MergeConcatenations(hlo::Module& module, const Job& job);
// Turns a conditional that only picks a small update of a large array into a select.
absl::StatusOr<bool> SelectAmongUpdates(hlo::Module& module, const Job& job);
// Turns a choice between a large array and a small update of it into an update in place.
absl::StatusOr<bool> NarrowSelectedUpdates(hlo::Module& module, const Job& job);
// Sets Computation::commutes where that is so, and gives argmax and argmin a combiner for which it
// is. Other reductions are left to combine their elements in order.
absl::StatusOr<bool> FreeReductionOrder(hlo::Module& module, const Job& job);
// Decides which products are added without being rounded first. No later stage fuses any other.
absl::StatusOr<bool> FuseProducts(hlo::Module& module, const Job& job);

// Computes a condition that reduces arrays at the end of the body. Flatten must follow.
absl::StatusOr<bool> MoveTestsIntoBodies(hlo::Module& module, const Job& job);
// Drops a loop's unused state, moves constants into it, and moves invariant work out of it.
absl::StatusOr<bool> SimplifyLoops(hlo::Module& module, const Job& job);
// Of a loop that counts up from a constant, by a constant, while it is below a constant.
struct LoopCounter {
  int64_t element = 0;  // Of the state.
  int64_t first = 0;
  int64_t step = 1;
  int64_t trips = 0;
};
std::optional<LoopCounter> CounterOf(hlo::Op loop);
// Sets Computation::trip_count wherever it is known.
absl::StatusOr<bool> CountTrips(hlo::Module& module, const Job& job);

}  // namespace tensord::compiler
