#include <algorithm>

#include "hlo/verify/shape_inference.h"
#include "tests/compiler/random/steps.h"

namespace tensord::random_programs {
namespace {

bool HasElements(const Value& v) { return v.x.rank() > 0 && v.x.count() > 0; }

Dims SizesWithin(Dice& dice, Dims dims) {
  for (int64_t& size : dims) {
    if (size > 0 && dice.Percent(60)) size = dice.Percent(30) ? 1 : dice.Between(1, size);
  }
  return dims;
}

std::vector<Op> WildStarts(Scope& s, const Dims& dims, const Dims& sizes) {
  const ElementType type = s.IndexType();
  std::vector<Op> starts;
  for (size_t i = 0; i < dims.size(); ++i) {
    const bool fixed = dims[i] == sizes[i] && s.dice().Percent(80);
    starts.push_back(fixed ? s.b().IntegerSplat(type, 0)
                           : s.Indices(type, {}, dims[i] - sizes[i]).op);
  }
  return starts;
}

// The dimension numbers of a gather from `dims`, or of the scatter that mirrors it.
struct AnyIndexing {
  AnyIndexing(Scope& s, const Dims& dims) {
    Dice& dice = s.dice();
    const int64_t rank = std::ssize(dims);
    spec.slice_sizes = SizesWithin(dice, dims);
    spec.operand_batching_dims = dice.Subset(Range(0, rank), 15);
    const Dims free = OtherAxes(rank, spec.operand_batching_dims);
    spec.index_map = dice.Shuffled(dice.Subset(free, 65));
    spec.collapsed_dims = dice.Subset(free, 45);
    for (const int64_t axis : spec.operand_batching_dims) spec.slice_sizes[axis] = 1;
    for (const int64_t axis : spec.collapsed_dims) spec.slice_sizes[axis] = 1;
    int64_t limit = 0;
    for (const int64_t axis : spec.index_map) {
      limit = std::max(limit, dims[axis] - spec.slice_sizes[axis]);
    }
    const Dims index_dims = LayOutIndices(s, dims);
    indices = s.Indices(s.IndexType(), index_dims, limit);
    const int64_t window_rank = std::ssize(free) - std::ssize(spec.collapsed_dims);
    const int64_t batch_rank = indices.rank() - (spec.index_vector_dim < indices.rank() ? 1 : 0);
    spec.window_dims = dice.Shuffled(Range(0, window_rank + batch_rank));
    if (dice.Percent(60)) spec.window_dims = Range(batch_rank, window_rank + batch_rank);
    spec.window_dims.resize(window_rank);
    std::ranges::sort(spec.window_dims);
  }

  Dims LayOutIndices(Scope& s, const Dims& dims) {
    Dice& dice = s.dice();
    Dims sizes = hlo::Pick(dims, spec.operand_batching_dims);
    const int64_t per_index = Shape(ElementType::kS32, sizes).element_count() *
                              Shape(ElementType::kS32, spec.slice_sizes).element_count();
    const int64_t batching = std::ssize(sizes);
    for (const int64_t size :
         s.AnyDims(dice.Below(3), std::max<int64_t>(s.budget() / per_index, 2))) {
      sizes.push_back(size);
    }
    const bool has_vector = spec.index_map.size() != 1 || dice.Percent(50);
    if (has_vector) sizes.push_back(std::ssize(spec.index_map));
    // Axis i of `sizes` goes to places[i].
    const Dims places = dice.Shuffled(Range(0, std::ssize(sizes)));
    Dims placed(sizes.size());
    for (size_t i = 0; i < sizes.size(); ++i) placed[places[i]] = sizes[i];
    spec.indices_batching_dims.assign(places.begin(), places.begin() + batching);
    spec.index_vector_dim = has_vector ? places.back() : std::ssize(sizes);
    return placed;
  }

  Expr Gather(Expr x) const { return {x.b, x.b->Make(Opcode::kGather, {x.op, indices.op}, spec)}; }

  hlo::Indexing spec;
  Expr indices;
};

}  // namespace

void AddInput(Scope& s) {
  const Dims dims = s.AnyDims(s.dice().Below(5), s.budget());
  const bool opaque = s.depth() == 0 && s.dice().Percent(50);
  s.Add(opaque ? s.Opaque(s.dice().From(AllElementTypes()), dims) : s.Fresh(s.AnyType(), dims));
}

// Merges two neighbouring axes, splits one, or both.
void AddReshape(Scope& s) {
  const Value v = s.Pick(Movable);
  Dims dims = v.dims();
  if (dims.size() > 1 && s.dice().Percent(70)) {
    const auto axis = dims.begin() + s.dice().Below(std::ssize(dims) - 1);
    axis[1] *= axis[0];
    dims.erase(axis);
  }
  if (dims.empty()) {
    dims = {1};
  } else if (dims.size() < 5 && s.dice().Percent(70)) {
    const auto axis = dims.begin() + s.dice().Below(std::ssize(dims));
    int64_t factor = s.dice().Between(1, 9);
    while (*axis % factor != 0) --factor;
    *axis /= factor;
    dims.insert(axis + s.dice().Below(2), factor);
  }
  s.Add(v.Moved(Reshape(v.x, dims)));
}

void AddPermutation(Scope& s) {
  const Value v = s.Pick(Movable);
  const Dims axes = Range(0, v.x.rank());
  s.Add(v.Moved(s.dice().Percent(70)
                    ? Transpose(v.x, s.dice().Shuffled(axes))
                    : Expr{&s.b(), s.b().Reverse(v.x.op, s.dice().Subset(axes, 60))}));
}

void AddBroadcast(Scope& s) {
  const Value v = s.Pick([](const Value& value) { return value.x.rank() < 5; });
  const int64_t room = std::max<int64_t>(s.budget() / std::max<int64_t>(v.x.count(), 1), 2);
  const int64_t axis = s.dice().Between(0, v.x.rank());
  Dims dims = v.dims();
  dims.insert(dims.begin() + axis, s.dice().Between(1, room));
  Dims axes = OtherAxes(std::ssize(dims), {axis});
  // A broadcast may transpose as well.
  if (s.dice().Percent(20)) {
    axes = s.dice().Shuffled(axes);
    for (int64_t i = 0; i < v.x.rank(); ++i) dims[axes[i]] = v.x.dim(i);
  }
  s.Add(v.Moved(Broadcast(v.x, dims, axes)));
}

void AddSlice(Scope& s) {
  const Value v = s.Pick(Movable);
  hlo::SliceBounds bounds;
  for (const int64_t size : v.dims()) {
    const bool whole = s.dice().Percent(40);
    bounds.starts.push_back(whole ? 0 : s.dice().Between(0, size / 3));
    bounds.limits.push_back(whole ? size : size - s.dice().Between(0, size / 3));
    bounds.strides.push_back(s.dice().OneOf({1, 1, 1, 1, 2, 3}));
  }
  s.Add(v.Moved({&s.b(), s.b().Slice(v.x.op, bounds)}));
}

void AddPad(Scope& s) {
  const Value v = s.Pick(Movable);
  const Value fill = s.Shaped(v.type(), {}, Movable);
  hlo::Padding padding;
  for (const int64_t size : v.dims()) {
    const bool pads = s.dice().Below(v.x.rank()) < 2;
    const int64_t most_cut = std::min<int64_t>(size / 2, 2);
    padding.low.push_back(pads ? s.dice().Between(-most_cut, 3) : 0);
    padding.high.push_back(pads ? s.dice().Between(-most_cut, 3) : 0);
    padding.interior.push_back(pads ? s.dice().OneOf({0, 0, 0, 0, 1, 2}) : 0);
  }
  s.Add(Merged({&s.b(), s.b().Pad(v.x.op, fill.x.op, padding)}, v, fill));
}

void AddConcatenate(Scope& s) {
  Value all = s.Pick([](const Value& v) { return v.x.rank() > 0; });
  const Dims dims = all.dims();
  const int64_t axis = s.dice().Below(std::ssize(dims));
  Exprs parts = {all.x};
  for (int64_t more = s.dice().OneOf({1, 1, 2, 3, 9}); more > 0; --more) {
    const int64_t size = s.dice().Between(0, dims[axis] / more + 1);
    const Value part = s.Shaped(all.type(), WithDim(dims, axis, size), Movable);
    parts.insert(parts.begin() + s.dice().Between(0, std::ssize(parts)), part.x);
    all = Merged(all.x, all, part);
  }
  s.Add(all.Moved(Concatenate(parts, axis)));
}

void AddDynamicSlice(Scope& s) {
  const Value v = s.Pick(Movable);
  const Dims sizes = SizesWithin(s.dice(), v.dims());
  s.Add(v.Moved({&s.b(), s.b().DynamicSlice(v.x.op, WildStarts(s, v.dims(), sizes), sizes)}));
}

Value Overwritten(Scope& s, const Value& v) {
  const Dims sizes = SizesWithin(s.dice(), v.dims());
  const Value update = s.Shaped(v.type(), sizes, Numeric);
  const Op updated = s.b().DynamicUpdateSlice(v.x.op, update.x.op, WildStarts(s, v.dims(), sizes));
  return Merged({&s.b(), updated}, v, update);
}

void AddDynamicUpdate(Scope& s) { s.Add(Overwritten(s, s.Pick(Movable))); }

// where(p, a, b), each side being one large array after a few small updates, or after none.
void AddSelectedUpdate(Scope& s) {
  Dice& dice = s.dice();
  const Dims dims = {dice.Between(40, 70), dice.Between(52, 64)};
  const Value original = s.Shaped(s.Pick(ExactReal).type(), dims, Exact);
  const auto updated = [&](Value v) {
    for (int64_t updates = dice.Below(3); updates > 0; --updates) {
      const bool slices = dice.Percent(50);
      const Dims sizes = {dice.Between(1, 4), slices ? dice.Between(1, 9) : dims[1]};
      const Value update = s.Shaped(v.type(), sizes, Exact);
      const hlo::Indexing rows = {
          .window_dims = {1}, .collapsed_dims = {0}, .index_map = {0}, .index_vector_dim = 1};
      const Op op =
          slices
              ? s.b().DynamicUpdateSlice(v.x.op, update.x.op, WildStarts(s, dims, sizes))
              : s.b().Make(Opcode::kScatter,
                           {v.x.op, s.Indices(s.IndexType(), {sizes[0]}, dims[0]).op, update.x.op},
                           rows, {s.b().Combiner(Opcode::kMaximum, v.type())});
      v = Merged({&s.b(), op}, v, update);
    }
    return v;
  };
  const Value first = updated(original);
  const Value second = updated(original);
  const Expr predicate = s.Shaped(ElementType::kPred, dice.Percent(50) ? Dims() : dims, Exact).x;
  s.Add(Merged({&s.b(), s.b().Select(predicate.op, first.x.op, second.x.op)}, first, second));
  s.Add(original.Moved(Slice(original.x, 0, 3, 5)));
}

void AddGather(Scope& s) {
  const Value v = s.Pick(Movable);
  if (HasElements(v)) s.Add(v.Moved(AnyIndexing(s, v.dims()).Gather(v.x)));
}

// Indices may repeat, so the combiner must give the same result in any order.
void AddScatter(Scope& s) {
  Value v = s.Pick(Exact);
  if (!HasElements(v)) return;
  AnyIndexing indexing(s, v.dims());
  const Dims update_dims = indexing.Gather(v.x).dims();
  const int64_t terms = Shape(v.type(), update_dims).element_count() + 1;
  const bool adds = IsComplex(v.type()) || s.dice().Percent(60);
  if (adds) v = Summable(v, terms);
  Value update = s.Shaped(v.type(), update_dims, Exact);
  if (adds && IsInexact(v.type())) {
    update = Tamed(update, std::floor(ExactLimit(v.type()) / static_cast<double>(terms)));
  }
  indexing.spec.slice_sizes.clear();
  const Op scattered =
      s.b().Make(Opcode::kScatter, {v.x.op, indexing.indices.op, update.x.op}, indexing.spec,
                 {s.b().Combiner(adds ? Opcode::kAdd : Opcode::kMaximum, v.type())});
  Value result = Merged({&s.b(), scattered}, v, update);
  if (adds) result.bound *= static_cast<double>(terms);
  s.Add(result);
}

// The gradient of take_along_axis: each row of a constant gets one value.
void AddOneHot(Scope& s) {
  const Value v = s.Pick(ExactReal);
  if (v.x.count() == 0 || v.x.rank() > 4) return;
  Dice& dice = s.dice();
  const int64_t axis = dice.Below(v.x.rank() + 1);
  const int64_t length = dice.Between(1, std::max<int64_t>(s.budget() / v.x.count(), 5));
  Dims dims = v.dims();
  dims.insert(dims.begin() + axis, length);
  const hlo::Indexing spec{.collapsed_dims = {axis},
                           .index_map = {axis},
                           .operand_batching_dims = OtherAxes(std::ssize(dims), {axis}),
                           .indices_batching_dims = Range(0, v.x.rank()),
                           .index_vector_dim = v.x.rank()};
  const Value blank = {Full(s.b(), v.type(), dims, 0)};
  const Op scattered = s.b().Make(
      Opcode::kScatter, {blank.x.op, s.Indices(s.IndexType(), v.dims(), length).op, v.x.op}, spec,
      {s.b().Combiner(dice.OneOf({Opcode::kAdd, Opcode::kMaximum}), v.type())});
  s.Add(Merged({&s.b(), scattered}, blank, v));
}

// x.at[rows].set(y), with distinct rows of which some may be out of bounds.
void AddAssignment(Scope& s) {
  const Value v = s.Pick(Movable);
  if (!HasElements(v)) return;
  Dice& dice = s.dice();
  const int64_t axis = dice.Below(v.x.rank());
  const int64_t count = dice.Percent(40) ? 1 : dice.Between(1, v.x.dim(axis));
  const Expr first = dice.Percent(50) ? s.Indices(kIndexType, {}, v.x.dim(axis) - count)
                                      : Full(s.b(), kIndexType, {}, dice.Between(-1, 2));
  const Expr rows = first + Iota(s.b(), kIndexType, {count}, 0) * dice.OneOf({1, 2, -1});
  const Value update = s.Shaped(v.type(), WithDim(v.dims(), axis, count), Movable);
  Builder second(s.b().module(), "second");
  second.Parameter(Shape(v.type(), {}));
  const hlo::Indexing spec{.window_dims = OtherAxes(v.x.rank(), {axis}),
                           .collapsed_dims = {axis},
                           .index_map = {axis},
                           .index_vector_dim = 1,
                           .unique_indices = dice.Percent(50)};
  const Op assigned = s.b().Make(Opcode::kScatter, {v.x.op, rows.op, update.x.op}, spec,
                                 {second.Finish(second.Parameter(Shape(v.type(), {})))});
  s.Add(Merged({&s.b(), assigned}, v, update));
}

}  // namespace tensord::random_programs
