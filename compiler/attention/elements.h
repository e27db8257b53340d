// Follows one element of an array through views and products. Its place is a formula in variables
// that stand for attention's axes, so a program may order, merge and name those axes as it likes.
#pragma once

#include <optional>
#include <utility>

#include "compiler/index/index_map.h"
#include "hlo/builder/builder.h"

namespace tensord::compiler::attention {

struct Element {
  hlo::Op op = nullptr;
  Expr position;  // Row-major.

  static Element At(hlo::Op op, const Index& index, ExprPool& pool) {
    return {op, Linearize(pool, index, op->dims())};
  }
  Index index() const { return Delinearize(position, op->dims()); }
  bool DependsOn(Expr variable) const { return position.CoefficientOf(variable) != 0; }

  bool operator==(const Element&) const = default;
  template <typename H>
  friend H AbslHashValue(H state, const Element& x) {
    return H::combine(std::move(state), x.op, x.position);
  }
};

// A variable counts from zero to one less than this.
inline int64_t SizeOf(Expr variable) { return variable.facts().max + 1; }
Dims SizesOf(const Index& variables);
Index Joined(Index first, const Index& second);

// A reshape or a transpose.
bool Rearranges(const hlo::Instruction& op);
// A conversion between floats of 16 or 32 bits.
bool ChangesPrecision(const hlo::Instruction& op);

// The operand's element, of an elementwise op or a view.
Element OperandOf(const Element& x, int64_t operand = 0);
// The same element of `user`, which rearranges `x` or is elementwise.
Element CarriedTo(hlo::Op user, const Element& x);

// True if its variables, in some order, are the axes of its array.
bool IsDense(const Element& x);
// True if it is dense, and depends on all these variables and no others.
bool Spans(const Element& x, const Index& variables);

// The farthest dense element behind reshapes, transposes and broadcasts.
Element BehindViews(Element x);
// The same, and behind conversions that lose nothing.
Element BehindWidening(Element x);

// The array whose axes are `variables`, of a dense element that depends on no others.
hlo::Op Arranged(hlo::Builder& b, const Element& x, const Index& variables);
// The reverse: from such an array, one that is laid out as `like`.
hlo::Op ArrangedLike(hlo::Builder& b, hlo::Op array, const Index& variables, const Element& like);

}  // namespace tensord::compiler::attention
