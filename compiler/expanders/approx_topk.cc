// ApproxTopK(arrays..., initial values...), computed exactly.
#include <absl/strings/str_cat.h>

#include <optional>
#include <string_view>

#include "compiler/expanders/comparator.h"
#include "compiler/expanders/exported_calls.h"
#include "compiler/expanders/matrix_ops.h"
#include "compiler/expanders/rare_ops.h"
#include "hlo/ir/errors.h"

namespace tensord::compiler::expanders {
namespace {

bool CheckApproxTopK(Builder& b, Op call, const Exprs& arrays, std::optional<int64_t> axis) {
  if (arrays.empty() || call->operands.size() != 2 * arrays.size() || call->called.size() != 1 ||
      call->shape.Leaves().empty()) {
    return RefuseCall(b, call, "expected arrays, an initial value for each, and a comparator");
  }
  const Expr first = arrays[0];
  if (!axis || *axis < 0 || *axis >= first.rank()) {
    return RefuseCall(b, call,
                      absl::StrCat("expected a backend_config with a reduction_dim of ",
                                   hlo::Excerpt(first.op->shape)));
  }
  const Shape result = call->shape.Leaves()[0];
  const int64_t kept = std::min(*axis < result.rank() ? result.dim(*axis) : 0, first.dim(*axis));
  std::vector<Shape> expected;
  for (const Expr& array : arrays) {
    if (!CheckCallShape(b, call, "an operand", Shape(array.type(), first.dims()),
                        array.op->shape)) {
      return false;
    }
    expected.emplace_back(array.type(), WithDim(first.dims(), *axis, kept));
  }
  const bool single = expected.size() == 1 && call->shape.is_array();
  return CheckCallShape(b, call, "the result", single ? expected[0] : Shape::Tuple(expected),
                        call->shape);
}

}  // namespace

Op ExpandApproxTopK(Builder& b, Op call) {
  Exprs arrays = Wrap(b, call->operands);
  arrays.resize(arrays.size() / 2);
  const auto axis = ConfigNumber(call, "reduction_dim");
  if (!CheckApproxTopK(b, call, arrays, axis)) return nullptr;
  const int64_t kept = call->shape.Leaves()[0].dim(*axis);

  // Making the sort also checks the comparator.
  Exprs results = Untuple(
      {&b, b.Make(Opcode::kSort, Unwrap(arrays), hlo::SortSpec{*axis, true}, call->called)});
  if (!b.status().ok()) return nullptr;
  for (Expr& result : results) result = Slice(result, *axis, 0, kept);
  const std::vector<SortKey> keys = MatchSortKeys(*call->called[0]);
  if (keys.size() == 1 && keys[0].value == call->called[0]->parameters[0] &&
      results[0].count() > 0 && CheckIndexable(b, call, arrays[0].dim(*axis))) {
    const Expr positions =
        MoveAxis(TopPositions(MoveAxis(arrays[0], *axis, -1), kept, keys[0].descending), -1, *axis);
    for (size_t i = 0; i < arrays.size(); ++i) results[i] = TakeAlong(arrays[i], positions, *axis);
  }
  return ShapedLike(call, results);
}

}  // namespace tensord::compiler::expanders
