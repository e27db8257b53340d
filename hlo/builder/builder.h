// Appends instructions to a computation, inferring and checking their shapes.
#pragma once

#include <absl/status/status.h>

#include <cstdint>
#include <string>
#include <vector>

#include "hlo/ir/module.h"

namespace tensord::hlo {

using Op = Instruction*;

// The first error is kept in status(). From then on every call gives a placeholder f32[], so that
// expressions can be nested freely and checked once. Inferred shapes are row-major.
class Builder {
 public:
  Builder(Module& module, Computation& computation);
  // Builds a new computation of the module.
  Builder(Module& module, std::string name);

  Module& module() const { return *module_; }
  Computation& computation() const { return *computation_; }
  const absl::Status& status() const { return status_; }
  // Keeps the first error, such as that of a nested builder.
  void Update(const absl::Status& status) { status_.Update(status); }
  // Given to the instructions that follow.
  void set_origin(Origin origin) { origin_ = std::move(origin); }
  // Sets the root.
  Computation* Finish(Op root);

  // Any op whose shape follows from its operands and attributes.
  Op Make(Opcode opcode, std::vector<Op> operands, Attributes attributes = {},
          std::vector<Computation*> called = {});
  // Any op, with a stated shape that is checked.
  Op MakeWithShape(Opcode opcode, Shape shape, std::vector<Op> operands, Attributes attributes = {},
                   std::vector<Computation*> called = {});
  // Repeats a computation's instructions here, on these arguments, and gives its root's value.
  Op Inline(const Computation& callee, const std::vector<Op>& arguments);

  Op Parameter(Shape shape);  // Takes the next number.
  Op Constant(Literal literal);
  // A scalar constant, broadcast to `dims`.
  Op Splat(ElementType type, double value, const Dims& dims = {});
  Op IntegerSplat(ElementType type, int64_t value, const Dims& dims = {});
  Op SplatLike(Op like, double value);
  Op Iota(ElementType type, Dims dims, int64_t dimension);

  Op Add(Op a, Op b) { return Make(Opcode::kAdd, {a, b}); }
  Op Subtract(Op a, Op b) { return Make(Opcode::kSubtract, {a, b}); }
  Op Multiply(Op a, Op b) { return Make(Opcode::kMultiply, {a, b}); }
  Op Divide(Op a, Op b) { return Make(Opcode::kDivide, {a, b}); }
  Op Select(Op predicate, Op a, Op b) { return Make(Opcode::kSelect, {predicate, a, b}); }
  Op Compare(Direction direction, Op a, Op b) {
    return Make(Opcode::kCompare, {a, b}, Comparison{direction});
  }

  // These give their operand when they would change nothing.
  Op Convert(Op x, ElementType type);
  Op BitcastConvert(Op x, ElementType type);
  Op Broadcast(Op x, Dims dims, Dims dimensions);
  Op Reshape(Op x, Dims dims);
  Op Transpose(Op x, Dims permutation);
  Op Reverse(Op x, Dims dimensions);
  Op Slice(Op x, SliceBounds bounds);
  Op SliceInDim(Op x, int64_t dimension, int64_t start, int64_t limit, int64_t stride = 1);
  Op Pad(Op x, Op value, Padding padding);
  Op Concatenate(std::vector<Op> parts, int64_t dimension);

  Op DynamicSlice(Op x, const std::vector<Op>& starts, Dims sizes);
  Op DynamicUpdateSlice(Op x, Op update, const std::vector<Op>& starts);
  // The result has the type of `lhs`.
  Op Dot(Op lhs, Op rhs, DotSpec spec);
  // `combiner` is a binary elementwise opcode.
  Op Reduce(Op x, Op init, Dims dimensions, Opcode combiner);
  // A computation that applies a binary elementwise opcode to two scalars.
  Computation* Combiner(Opcode opcode, ElementType type);

  Op Tuple(std::vector<Op> elements) { return Make(Opcode::kTuple, std::move(elements)); }
  // Looks through a tuple instruction.
  Op Element(Op tuple, int64_t index);

 private:
  Module* module_;
  Computation* computation_;
  absl::Status status_;
  Origin origin_;
};

}  // namespace tensord::hlo
