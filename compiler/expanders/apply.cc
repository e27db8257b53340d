#include "compiler/expanders/apply.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <ranges>
#include <utility>

#include "compiler/expanders/arrays.h"

namespace tensord::compiler::expanders {
namespace {

// `target` and all that it depends on, operands first.
std::vector<Op> NeededBy(const hlo::Computation& computation, Op target) {
  absl::flat_hash_set<Op> needed = {target};
  std::vector<Op> order;
  for (const auto& instruction : std::views::reverse(computation.instructions)) {
    Op op = instruction.get();
    if (!needed.contains(op)) continue;
    needed.insert(op->operands.begin(), op->operands.end());
    order.push_back(op);
  }
  std::ranges::reverse(order);
  return order;
}

bool IsScalarOp(Op op) {
  if (op->opcode == Opcode::kTuple || op->opcode == Opcode::kGetTupleElement) return true;
  if (!op->shape.is_array() || op->rank() != 0) return false;
  // A bitcast between widths has an operand or a result that is not a scalar.
  return Has(op->opcode, hlo::kElementwise) || op->opcode == Opcode::kBitcastConvert ||
         op->opcode == Opcode::kConstant || op->opcode == Opcode::kParameter;
}

Op OverArrays(Op op, std::vector<Op> operands, const Exprs& arguments) {
  Builder& b = *arguments[0].b;
  const Dims& dims = arguments[0].dims();
  if (op->opcode == Opcode::kParameter) return arguments[op->number()].op;
  if (op->opcode == Opcode::kConstant) return b.Broadcast(b.Constant(op->get<Literal>()), dims, {});
  if (op->opcode == Opcode::kTuple) return b.Tuple(std::move(operands));
  if (op->opcode == Opcode::kGetTupleElement) return b.Element(operands[0], op->number());
  return b.MakeWithShape(op->opcode, Shape(op->type(), dims), std::move(operands), op->attributes);
}

Exprs ApplyInLoop(const hlo::Computation& computation, const Exprs& arguments) {
  const int64_t count = arguments[0].count();
  Exprs flat;
  for (const Expr& argument : arguments) flat.push_back(Reshape(argument, {count}));
  Exprs results;
  for (const Shape& leaf : computation.root->shape.Leaves()) {
    results.push_back(Full(*arguments[0].b, leaf.element_type(), {count}, 0));
  }
  results = Loop(count, results, flat, [&](Expr i, const Exprs& outputs, const Exprs& inputs) {
    Exprs scalars;
    for (const Expr& input : inputs) scalars.push_back(Reshape(DynamicSlice(input, 0, i, 1), {}));
    Exprs values = Results({i.b, i.b->Inline(computation, Unwrap(scalars))}, outputs.size());
    for (size_t k = 0; k < values.size(); ++k) {
      values[k] = DynamicUpdate(outputs[k], 0, i, Reshape(values[k], {1}));
    }
    return values;
  });
  for (Expr& result : results) result = Reshape(result, arguments[0].dims());
  return results;
}

}  // namespace

bool IsElementwise(const hlo::Computation& computation) {
  return std::ranges::all_of(NeededBy(computation, computation.root), IsScalarOp);
}

Expr Vectorize(const hlo::Computation& computation, Op target, const Exprs& arguments) {
  absl::flat_hash_map<Op, Op> arrays;
  for (Op op : NeededBy(computation, target)) {
    std::vector<Op> operands;
    for (Op operand : op->operands) operands.push_back(arrays.at(operand));
    arrays[op] = OverArrays(op, std::move(operands), arguments);
  }
  return {arguments[0].b, arrays.at(target)};
}

Exprs Apply(const hlo::Computation& computation, const Exprs& arguments) {
  if (!IsElementwise(computation)) return ApplyInLoop(computation, arguments);
  return Results(Vectorize(computation, computation.root, arguments),
                 computation.root->shape.Leaves().size());
}

Exprs Results(Expr x, size_t count) {
  Exprs results = Untuple(x);
  results.resize(count, x);
  return results;
}

Exprs Joined(Exprs first, const Exprs& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

}  // namespace tensord::compiler::expanders
