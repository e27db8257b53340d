#include "compiler/expanders/arrays.h"

#include <absl/strings/str_format.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "core/base/status_macros.h"

namespace tensord::compiler::expanders {
namespace {

constexpr int64_t kMaxExpandedElements = int64_t{1} << 44;

int64_t Absolute(int64_t axis, int64_t rank) { return axis < 0 ? axis + rank : axis; }

std::vector<Op> StartsAlong(Expr x, int64_t axis, Expr start) {
  std::vector<Op> starts;
  const Op zero = FullLike(start, 0).op;
  for (int64_t i = 0; i < x.rank(); ++i) {
    starts.push_back(i == Absolute(axis, x.rank()) ? start.op : zero);
  }
  return starts;
}

hlo::Computation* CounterBelow(Builder& outer, const Shape& carried, int64_t trips,
                               LoopCondition goes_on) {
  Builder b(outer.module(), "counter_below");
  const Exprs values = Untuple({&b, b.Parameter(carried)});
  Expr verdict = values[0] < trips;
  if (goes_on != nullptr) verdict = verdict & goes_on({values.begin() + 1, values.end()});
  hlo::Computation* condition = b.Finish(verdict.op);
  outer.Update(b.status());
  return condition;
}

Op CarriedTuple(Expr counter, const Exprs& state, const Exprs& invariants) {
  Exprs carried = {counter};
  carried.insert(carried.end(), state.begin(), state.end());
  carried.insert(carried.end(), invariants.begin(), invariants.end());
  return counter.b->Tuple(Unwrap(carried));
}

}  // namespace

bool CheckExpandable(Builder& b, Op instruction) {
  std::vector<Shape> shapes = {instruction->shape};
  for (Op operand : instruction->operands) shapes.push_back(operand->shape);
  for (const Shape& leaf : Shape::Tuple(std::move(shapes)).Leaves()) {
    if (leaf.element_count() <= kMaxExpandedElements) continue;
    b.Update(absl::ResourceExhaustedError(
        absl::StrFormat("%s '%s': expected arrays of at most %d elements, got %s",
                        AbslView(Name(instruction->opcode)), instruction->name,
                        kMaxExpandedElements, leaf.ToString())));
    return false;
  }
  return true;
}

bool CheckIndexable(Builder& b, Op instruction, int64_t length) {
  if (length <= kMaxIndex) return true;
  b.Update(absl::UnimplementedError(
      absl::StrFormat("%s '%s': expected to index at most %d elements, got %d",
                      AbslView(Name(instruction->opcode)), instruction->name, kMaxIndex, length)));
  return false;
}

Dims Range(int64_t first, int64_t limit) {
  Dims range(std::max<int64_t>(limit - first, 0));
  std::iota(range.begin(), range.end(), first);
  return range;
}

Dims OtherAxes(int64_t rank, const Dims& axes) {
  Dims others = Range(0, rank);
  for (const int64_t axis : axes) std::erase(others, Absolute(axis, rank));
  return others;
}

Dims WithDim(Dims dims, int64_t axis, int64_t size) {
  axis = Absolute(axis, std::ssize(dims));
  if (axis >= 0 && axis < std::ssize(dims)) dims[axis] = size;
  return dims;
}

Expr Reshape(Expr x, Dims dims) {
  if (const auto open = std::ranges::find(dims, -1); open != dims.end()) {
    *open = 1;
    *open = x.count() / std::max<int64_t>(Shape(x.type(), dims).element_count(), 1);
  }
  return {x.b, x.b->Reshape(x.op, std::move(dims))};
}

Expr Broadcast(Expr x, const Dims& dims, const Dims& axes) {
  return {x.b, x.b->Broadcast(x.op, dims, axes)};
}

Expr Transpose(Expr x, const Dims& permutation) { return {x.b, x.b->Transpose(x.op, permutation)}; }

Expr MoveAxis(Expr x, int64_t from, int64_t to) {
  if (!x.b->status().ok()) return x;
  Dims permutation = OtherAxes(x.rank(), {from});
  permutation.insert(permutation.begin() + Absolute(to, x.rank()), Absolute(from, x.rank()));
  return Transpose(x, permutation);
}

Expr Reverse(Expr x, int64_t axis) { return {x.b, x.b->Reverse(x.op, {Absolute(axis, x.rank())})}; }

Expr Slice(Expr x, int64_t axis, int64_t start, int64_t limit) {
  if (!x.b->status().ok()) return x;
  return {x.b, x.b->SliceInDim(x.op, Absolute(axis, x.rank()), start, limit)};
}

Expr Pad(Expr x, int64_t axis, int64_t low, int64_t high, Term value) {
  const Dims none(x.rank(), 0);
  return {x.b, x.b->Pad(x.op, Full(*x.b, x.type(), {}, value).op,
                        {WithDim(none, axis, low), WithDim(none, axis, high), none})};
}

Expr Concatenate(const Exprs& parts, int64_t axis) {
  Builder* b = parts[0].b;
  return {b, b->Concatenate(Unwrap(parts), Absolute(axis, parts[0].rank()))};
}

Expr Stack(const Exprs& parts, int64_t axis) {
  if (!parts[0].b->status().ok()) return parts[0];
  Dims dims = parts[0].dims();
  dims.insert(dims.begin() + Absolute(axis, parts[0].rank() + 1), 1);
  Exprs layers;
  for (const Expr& part : parts) layers.push_back(Reshape(part, dims));
  return Concatenate(layers, axis);
}

Expr Unstack(Expr x, int64_t axis, int64_t position) {
  Dims dims;
  for (const int64_t other : OtherAxes(x.rank(), {axis})) dims.push_back(x.dim(other));
  return Reshape(Slice(x, axis, position, position + 1), dims);
}

Expr DynamicSlice(Expr x, int64_t axis, Expr start, int64_t size) {
  return {x.b, x.b->DynamicSlice(x.op, StartsAlong(x, axis, start), WithDim(x.dims(), axis, size))};
}

Expr DynamicUpdate(Expr x, int64_t axis, Expr start, Expr update) {
  return {x.b, x.b->DynamicUpdateSlice(x.op, update.op, StartsAlong(x, axis, start))};
}

Expr TakeAlong(Expr x, Expr positions, int64_t axis) {
  const int64_t rank = positions.rank();
  axis = Absolute(axis, rank);
  hlo::Indexing indexing{.window_dims = Range(rank, x.rank()),
                         .collapsed_dims = {axis},
                         .index_map = {axis},
                         .operand_batching_dims = OtherAxes(rank, {axis}),
                         .indices_batching_dims = OtherAxes(rank, {axis}),
                         .index_vector_dim = rank,
                         .slice_sizes = Dims(rank, 1)};
  for (const int64_t whole : indexing.window_dims) indexing.slice_sizes.push_back(x.dim(whole));
  return {x.b, x.b->Make(Opcode::kGather, {x.op, positions.op}, std::move(indexing))};
}

Expr LinearIndex(Builder& b, ElementType type, const Dims& dims) {
  return Reshape(Iota(b, type, {Shape(type, dims).element_count()}, 0), dims);
}

Expr Reduce(Expr x, const Dims& axes, Opcode combiner, Term identity) {
  Dims reduced;
  for (const int64_t axis : axes) reduced.push_back(Absolute(axis, x.rank()));
  return {x.b, x.b->Reduce(x.op, Full(*x.b, x.type(), {}, identity).op, reduced, combiner)};
}

Expr MatMul(Expr x, Expr y) {
  const Dims batch = Range(0, x.rank() - 2);
  return {x.b, x.b->Dot(x.op, y.op,
                        {batch, batch, {x.rank() - 1}, {x.rank() - 2}, hlo::Precision::kHighest})};
}

Exprs Loop(int64_t trips, const Exprs& state, const Exprs& invariants, LoopBody body,
           LoopCondition goes_on) {
  Builder& outer = *state[0].b;
  if (trips > kMaxIndex) {
    outer.Update(absl::UnimplementedError(absl::StrFormat(
        "an op that runs as a loop may take at most %d steps, got %d", kMaxIndex, trips)));
  }
  if (trips == 0 || !outer.status().ok()) return state;
  const Expr zero = Full(outer, kIndexType, {}, 0);
  if (trips == 1 && goes_on == nullptr) return body(zero, state, invariants);

  const Op initial = CarriedTuple(zero, state, invariants);
  Builder b(outer.module(), "step");
  const Exprs carried = Untuple({&b, b.Parameter(initial->shape)});
  const Exprs current(carried.begin() + 1, carried.begin() + 1 + std::ssize(state));
  const Exprs fixed(carried.begin() + 1 + std::ssize(state), carried.end());
  hlo::Computation* step =
      b.Finish(CarriedTuple(carried[0] + 1, body(carried[0], current, fixed), fixed));
  outer.Update(b.status());

  const Op loop = outer.Make(Opcode::kWhile, {initial}, {},
                             {CounterBelow(outer, initial->shape, trips, goes_on), step});
  Exprs results;
  for (int64_t i = 0; i < std::ssize(state); ++i) {
    results.push_back({&outer, outer.Element(loop, i + 1)});
  }
  return results;
}

}  // namespace tensord::compiler::expanders
