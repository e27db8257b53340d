// Shape rules of gather and scatter.
#include <algorithm>
#include <utility>

#include "hlo/verify/shape_rules.h"

namespace tensord::hlo::rules {
namespace {

// The attributes as HLO text spells them for one op.
struct IndexingNames {
  const char* window_dims;
  const char* collapsed_dims;
  const char* index_map;
  const char* indices_batching_dims;
};

constexpr IndexingNames kGatherNames{"offset_dims", "collapsed_slice_dims", "start_index_map",
                                     "start_indices_batching_dims"};
constexpr IndexingNames kScatterNames{"update_window_dims", "inserted_window_dims",
                                      "scatter_dims_to_operand_dims",
                                      "scatter_indices_batching_dims"};

// Checks what gather and scatter share. Gives the sizes of gather's result, or of scatter's
// updates, when a window has `slice_sizes` in the operand's dimensions.
absl::StatusOr<Dims> WindowedDims(const Indexing& spec, const IndexingNames& names,
                                  const Shape& operand, const Shape& indices,
                                  const Dims& slice_sizes) {
  TD_REQUIRE(IsInteger(indices.element_type()), "indices: expected integers, got %s",
             Excerpt(indices));
  TD_RETURN_IF_ERROR(CheckAxis("index_vector_dim", spec.index_vector_dim, indices.rank() + 1));
  const bool has_vector = spec.index_vector_dim < indices.rank();
  TD_RETURN_IF_ERROR(CheckCount(names.index_map, spec.index_map.size(),
                                has_vector ? indices.dim(spec.index_vector_dim) : 1));
  TD_RETURN_IF_ERROR(CheckAxes(
      names.index_map, Concatenated(spec.index_map, spec.operand_batching_dims), operand.rank()));
  const Dims dropped = Concatenated(spec.collapsed_dims, spec.operand_batching_dims);
  TD_RETURN_IF_ERROR(CheckAxes(names.collapsed_dims, dropped, operand.rank()));

  const Dims vector_axis = has_vector ? Dims{spec.index_vector_dim} : Dims{};
  TD_RETURN_IF_ERROR(CheckAxes(names.indices_batching_dims,
                               Concatenated(spec.indices_batching_dims, vector_axis),
                               indices.rank()));
  const Dims operand_batch = Pick(operand.dims(), spec.operand_batching_dims);
  const Dims indices_batch = Pick(indices.dims(), spec.indices_batching_dims);
  TD_REQUIRE(operand_batch == indices_batch,
             "the batching dimensions have sizes %s in the operand, but %s in the indices",
             Excerpt(operand_batch), Excerpt(indices_batch));

  const Dims window = Pick(slice_sizes, OtherDimensions(operand.rank(), dropped));
  const Dims batch = Pick(indices.dims(), OtherDimensions(indices.rank(), vector_axis));
  const int64_t rank = std::ssize(window) + std::ssize(batch);
  TD_RETURN_IF_ERROR(CheckCount(names.window_dims, spec.window_dims.size(), std::ssize(window)));
  TD_RETURN_IF_ERROR(CheckAxes(names.window_dims, spec.window_dims, rank));
  TD_REQUIRE(std::ranges::is_sorted(spec.window_dims), "%s: expected ascending order, got %s",
             names.window_dims, Excerpt(spec.window_dims));
  Dims dims = batch;
  for (size_t i = 0; i < window.size(); ++i) {
    dims.insert(dims.begin() + spec.window_dims[i], window[i]);
  }
  return dims;
}

}  // namespace

Inferred GatherShape(const Instruction& op) {
  const auto& spec = op.get<Indexing>();
  const Shape& operand = op.operand(0)->shape;
  TD_RETURN_IF_ERROR(CheckFitsInside("slice_sizes", spec.slice_sizes, operand));
  TD_ASSIGN_OR_RETURN(
      Dims dims, WindowedDims(spec, kGatherNames, operand, op.operand(1)->shape, spec.slice_sizes));
  // A slice of size 0 has no element to read, which only an empty result can do without.
  const int64_t smallest = std::ranges::count(dims, 0) > 0 ? 0 : 1;
  for (const int64_t axis : Concatenated(spec.collapsed_dims, spec.operand_batching_dims)) {
    TD_REQUIRE(spec.slice_sizes[axis] >= smallest && spec.slice_sizes[axis] <= 1,
               "slice size of the collapsed or batching dimension %d: expected 1, got %d", axis,
               spec.slice_sizes[axis]);
  }
  return Shape(operand.element_type(), std::move(dims));
}

Inferred ScatterShape(const Instruction& op) {
  TD_REQUIRE(op.operands.size() >= 3 && op.operands.size() % 2 == 1,
             "expected inputs, indices and an update for each input, got %d operands",
             op.operands.size());
  const size_t count = op.operands.size() / 2;
  const auto& spec = op.get<Indexing>();
  const Shape& operand = op.operand(0)->shape;
  const Shape& updates = op.operand(count + 1)->shape;
  TD_ASSIGN_OR_RETURN(Dims dims, WindowedDims(spec, kScatterNames, operand,
                                              op.operand(count)->shape, operand.dims()));
  // A window may be smaller than the operand.
  if (std::ssize(dims) == updates.rank()) {
    for (const int64_t axis : spec.window_dims)
      dims[axis] = std::min(dims[axis], updates.dim(axis));
  }
  std::vector<Shape> results;
  for (size_t i = 0; i < count; ++i) {
    results.emplace_back(op.operand(i)->type(), operand.dims());
    TD_RETURN_IF_ERROR(CheckOperand(op, i, results.back()));
    TD_RETURN_IF_ERROR(CheckOperand(op, count + 1 + i, Shape(op.operand(i)->type(), dims)));
  }
  TD_RETURN_IF_ERROR(CheckCombiner(*op.called[0], std::span(op.operands).first(count)));
  return TupleUnlessSingle(std::move(results));
}

}  // namespace tensord::hlo::rules
