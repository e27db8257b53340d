// Which elements of its operands an op reads for one element of its result.
#pragma once

#include <absl/container/inlined_vector.h>
#include <absl/functional/function_ref.h>

#include <cstdint>
#include <optional>
#include <vector>

#include "compiler/index/expr.h"
#include "hlo/ir/module.h"
#include "tensord/strided_view.h"

namespace tensord::compiler {

using Index = absl::InlinedVector<Expr, 4>;

Expr Linearize(ExprPool& pool, const Index& index, const Dims& dims);
Index Delinearize(Expr linear, const Dims& dims);
// The same element of an array that is given other sizes.
Index Reindex(ExprPool& pool, const Index& index, const Dims& from, const Dims& to);
Index Offset(Index index, const Index& starts);
bool IsInBounds(const Index& index, const Dims& dims);
// All that the index's parts depend on, together. Its range means nothing.
Facts CombinedFacts(const Index& index);

// For an op with the kReindexes trait.
Index ReindexedOperand(ExprPool& pool, const hlo::Instruction& op, const Index& index);

// The operand's index for one element of a reduce's result and one position along its reduced axes.
Index ReducedOperand(const hlo::Instruction& reduce, const Index& index, const Index& position);

struct Bound {
  Expr value;
  int64_t low;
  int64_t high;  // Inclusive.
};

// An operand that supplies the result only where all the bounds hold.
struct GuardedIndex {
  Index index;
  std::vector<Bound> bounds;  // Without those that always hold.
  bool never = false;
};

GuardedIndex PaddedOperand(const hlo::Instruction& pad, const Index& index);
// For an array of `dims` that is laid over the result at `starts`.
GuardedIndex OverlaidOperand(const Index& index, const Index& starts, const Dims& dims);
GuardedIndex ConcatenatedOperand(ExprPool& pool, const hlo::Instruction& concatenate,
                                 int64_t operand, const Index& index);

// Gives one element of an integer array as an index clamped to [0, max].
using StartReader =
    absl::FunctionRef<Expr(const hlo::Instruction& array, const Index&, int64_t max)>;

// Where the window of a dynamic-slice or dynamic-update-slice starts.
Index DynamicStarts(const hlo::Instruction& op, StartReader read);
// The size of a scatter's window along each axis of its operand.
Dims ScatterWindow(const hlo::Instruction& scatter);
// The element of a gather's or scatter's first operand, for an index into the gather's result or
// the scatter's updates.
Index IndexedOperand(ExprPool& pool, const hlo::Instruction& op, const Index& index,
                     StartReader read);

// Whether each element of `op` is an element of its first operand: it reindexes, slices or gathers.
bool IsView(const hlo::Instruction& op);
// That element.
Index ViewedIndex(ExprPool& pool, const hlo::Instruction& op, const Index& index, StartReader read);

// `op` as a strided view of `base`.
struct View {
  hlo::Instruction* base;
  StridedView view;
};

// The views of `op` through the chain of reindexing ops that ends in it, nearest base first.
std::vector<View> ViewsOf(hlo::Instruction* op);

}  // namespace tensord::compiler
