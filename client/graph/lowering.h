// What the primitives' HLO has in common.
#pragma once

#include <cstdint>
#include <vector>

#include "client/graph/node.h"
#include "hlo/builder/builder.h"

namespace tensord::graph {

using hlo::Op;
using hlo::Opcode;

// first, first + 1, ...
Dims Sequence(int64_t count, int64_t first = 0);
Dims Without(Dims dims, int64_t axis);
Dims Joined(Dims front, const Dims& back);
inline Dims ParamsOf(const Node& node) { return {node.params.begin(), node.params.end()}; }

// Sums of these lose too much, so they are made in f32.
inline bool IsNarrowFloat(ElementType type) { return IsFloat(type) && BitWidth(type) < 32; }

// By NumPy's rule.
Op BroadcastTo(hlo::Builder& b, Op x, const Dims& dims);
// Each element's row-major position among these axes.
Op Positions(hlo::Builder& b, ElementType type, const Dims& dims, const Dims& axes);
// s32, unless that cannot count so far.
ElementType IndexType(int64_t count);

// The value that every other beats in a maximum, or else in a minimum.
Op Loser(hlo::Builder& b, ElementType type, bool largest);
// Reduces values together with their positions, to the position of the first largest or smallest.
// `opcode` is that of a reduce or a reduce-window.
Op WinningPosition(hlo::Builder& b, Opcode opcode, hlo::Attributes attributes, Op values,
                   Op positions, bool largest);

// Zeros of these sizes, to which the updates are added.
Op ScatterAdd(hlo::Builder& b, const Dims& dims, Op indices, Op updates, hlo::Indexing indexing);

}  // namespace tensord::graph
