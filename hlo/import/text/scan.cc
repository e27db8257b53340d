#include "hlo/import/text/scan.h"

#include <algorithm>
#include <optional>

#include "core/base/status_macros.h"
#include "hlo/ir/errors.h"

namespace tensord::hlo {
namespace {

// The op, if the body gives add or multiply of its two parameters as both output and carry.
std::optional<Opcode> RunningOp(const Computation& body) {
  const Instruction* root = body.root;
  if (root == nullptr || root->opcode != Opcode::kTuple || root->operands.size() != 2) return {};
  const Instruction* op = root->operand(0);
  const bool matches = op == root->operand(1) && body.parameters.size() == 2 &&
                       (op->opcode == Opcode::kAdd || op->opcode == Opcode::kMultiply) &&
                       std::ranges::is_permutation(op->operands, body.parameters);
  return matches ? std::optional(op->opcode) : std::nullopt;
}

}  // namespace

absl::StatusOr<Op> BuildScan(const Instruction& written, int64_t axis, bool reversed,
                             Module& module, Computation& computation) {
  const std::optional<Opcode> opcode = RunningOp(*written.called[0]);
  if (!opcode || written.operands.size() != 2) {
    return absl::UnimplementedError(
        "scan is supported only as a running sum or product of one array");
  }
  Op x = written.operand(0);
  TD_REQUIRE(x->shape.is_array() && axis >= 0 && axis < x->rank() && x->dims()[axis] > 0,
             "scan: %s has no elements along axis %d", Excerpt(x->shape), axis);
  const int64_t length = x->dims()[axis];
  Window window{std::vector<WindowDimension>(x->rank())};
  window.dims[axis].size = length;
  (reversed ? window.dims[axis].padding_high : window.dims[axis].padding_low) = length - 1;
  Dims others;
  Dims carry_dims;
  for (int64_t other = 0; other < x->rank(); ++other) {
    if (other == axis) continue;
    others.push_back(other);
    carry_dims.push_back(x->dims()[other]);
  }
  const Shape carry(x->type(), carry_dims);
  TD_REQUIRE(EqualIgnoringLayout(written.operand(1)->shape, carry),
             "the initial value of scan: expected %s, got %s", Excerpt(carry),
             Excerpt(written.operand(1)->shape));

  Builder b(module, computation);
  b.set_origin(written.origin);
  Op identity = b.Splat(x->type(), opcode == Opcode::kAdd ? -0.0 : 1);
  Op running =
      b.Make(Opcode::kReduceWindow, {x, identity}, window, {b.Combiner(*opcode, x->type())});
  running = b.Make(*opcode, {b.Broadcast(written.operand(1), x->dims(), others), running});
  const int64_t last = reversed ? 0 : length - 1;
  Op result = b.MakeWithShape(
      Opcode::kTuple, written.shape,
      {running, b.Reshape(b.SliceInDim(running, axis, last, last + 1), carry_dims)});
  TD_RETURN_IF_ERROR(b.status());
  result->name = written.name;
  return result;
}

}  // namespace tensord::hlo
