#include "hlo/builder/builder.h"

#include <absl/container/flat_hash_map.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <memory>
#include <utility>

#include "core/base/status_macros.h"
#include "hlo/ir/errors.h"
#include "hlo/ir/scalar.h"
#include "hlo/verify/shape_inference.h"

namespace tensord::hlo {
namespace {

Op Append(Computation& computation, Instruction instruction) {
  return computation.instructions
      .emplace_back(std::make_unique<Instruction>(std::move(instruction)))
      .get();
}

Op Placeholder(Computation& computation) {
  const Shape shape(ElementType::kF32, {});
  return Append(computation, {Opcode::kConstant, shape, {}, *Literal::Zeros(shape)});
}

bool IsRowMajor(const Shape& shape) {
  return shape.layout().is_row_major() && std::ranges::all_of(shape.elements(), IsRowMajor);
}

Shape RowMajor(Shape shape) {
  if (IsRowMajor(shape)) return shape;
  if (shape.is_array()) return {shape.element_type(), shape.dims()};
  std::vector<Shape> elements;
  for (const Shape& element : shape.elements()) elements.push_back(RowMajor(element));
  return Shape::Tuple(std::move(elements));
}

bool IsIdentity(const Dims& permutation, int64_t rank) {
  for (int64_t i = 0; i < std::ssize(permutation); ++i) {
    if (permutation[i] != i) return false;
  }
  return std::ssize(permutation) == rank;
}

bool IsFilled(const Dims& values, int64_t count, int64_t value) {
  return std::ssize(values) == count && std::ranges::count(values, value) == count;
}

Op Filled(Builder& b, const Scalar& value, const Dims& dims) {
  Result<Literal> literal = Literal::Uninitialized(Shape(value.type(), {}));
  if (!literal.ok()) {
    b.Update(ToAbsl(literal.status()));
    return Placeholder(b.computation());
  }
  value.Store(literal->mutable_bytes().data());
  return b.Broadcast(b.Constant(*std::move(literal)), dims, {});
}

}  // namespace

Builder::Builder(Module& module, Computation& computation)
    : module_(&module), computation_(&computation) {}

Builder::Builder(Module& module, std::string name)
    : Builder(module, *module.AddComputation(std::move(name))) {}

Computation* Builder::Finish(Op root) {
  computation_->root = root;
  return computation_;
}

Op Builder::Make(Opcode opcode, std::vector<Op> operands, Attributes attributes,
                 std::vector<Computation*> called) {
  if (!status_.ok()) return Placeholder(*computation_);
  Op op = Append(
      *computation_,
      {opcode, {}, std::move(operands), std::move(attributes), std::move(called), {}, origin_});
  absl::StatusOr<Shape> shape = InferShape(*op);
  if (!shape.ok()) {
    status_ = Located(*op, shape.status());
    return Placeholder(*computation_);
  }
  op->shape = RowMajor(*std::move(shape));
  return op;
}

Op Builder::MakeWithShape(Opcode opcode, Shape shape, std::vector<Op> operands,
                          Attributes attributes, std::vector<Computation*> called) {
  if (!status_.ok()) return Placeholder(*computation_);
  Op op = Append(*computation_, {opcode,
                                 std::move(shape),
                                 std::move(operands),
                                 std::move(attributes),
                                 std::move(called),
                                 {},
                                 origin_});
  status_ = Located(*op, CheckShape(*op));
  return status_.ok() ? op : Placeholder(*computation_);
}

Op Builder::Inline(const Computation& callee, const std::vector<Op>& arguments) {
  const auto matches = [](Op a, Op b) { return EqualIgnoringLayout(a->shape, b->shape); };
  if (!std::ranges::equal(arguments, callee.parameters, matches)) {
    Update(absl::InvalidArgumentError(absl::StrCat(
        "the arguments do not match the parameters of computation '", Excerpt(callee.name), "'")));
  }
  if (!status_.ok()) return Placeholder(*computation_);
  absl::flat_hash_map<const Instruction*, Op> copies;
  copies.reserve(callee.instructions.size());
  for (const auto& original : callee.instructions) {
    if (original->opcode == Opcode::kParameter) {
      copies[original.get()] = arguments[original->number()];
      continue;
    }
    Op copy = Append(*computation_, *original);
    for (Op& operand : copy->operands) operand = copies[operand];
    copies[original.get()] = copy;
  }
  return copies[callee.root];
}

Op Builder::Parameter(Shape shape) {
  const Number number{std::ssize(computation_->parameters)};
  return computation_->parameters.emplace_back(
      MakeWithShape(Opcode::kParameter, std::move(shape), {}, number));
}

Op Builder::Constant(Literal literal) {
  if (!literal.shape().layout().is_row_major()) {
    Result<Literal> row_major = literal.WithLayout(Layout::RowMajor(literal.shape().rank()));
    Update(ToAbsl(row_major.status()));
    if (row_major.ok()) literal = *std::move(row_major);
  }
  return Make(Opcode::kConstant, {}, std::move(literal));
}

Op Builder::Splat(ElementType type, double value, const Dims& dims) {
  return Filled(*this, Scalar::FromReal(type, value), dims);
}

Op Builder::IntegerSplat(ElementType type, int64_t value, const Dims& dims) {
  return Filled(*this, Scalar::FromInteger(type, value), dims);
}

Op Builder::SplatLike(Op like, double value) { return Splat(like->type(), value, like->dims()); }

Op Builder::Iota(ElementType type, Dims dims, int64_t dimension) {
  return MakeWithShape(Opcode::kIota, Shape(type, std::move(dims)), {}, Number{dimension});
}

Op Builder::Convert(Op x, ElementType type) {
  if (x->shape.is_array() && x->type() == type) return x;
  return MakeWithShape(Opcode::kConvert, Shape(type, x->dims()), {x});
}

Op Builder::BitcastConvert(Op x, ElementType type) {
  if (x->shape.is_array() && x->type() == type) return x;
  // Only the type has to be stated: the rule gives the sizes.
  absl::StatusOr<Shape> shape = InferShape({Opcode::kBitcastConvert, Shape(type, {}), {x}});
  return MakeWithShape(Opcode::kBitcastConvert, shape.value_or(Shape(type, {})), {x});
}

Op Builder::Broadcast(Op x, Dims dims, Dims dimensions) {
  if (dims == x->dims() && IsIdentity(dimensions, x->rank())) return x;
  return MakeWithShape(Opcode::kBroadcast, Shape(x->type(), std::move(dims)), {x},
                       Dimensions{std::move(dimensions)});
}

Op Builder::Reshape(Op x, Dims dims) {
  if (dims == x->dims()) return x;
  return MakeWithShape(Opcode::kReshape, Shape(x->type(), std::move(dims)), {x});
}

Op Builder::Transpose(Op x, Dims permutation) {
  if (IsIdentity(permutation, x->rank())) return x;
  return Make(Opcode::kTranspose, {x}, Dimensions{std::move(permutation)});
}

Op Builder::Reverse(Op x, Dims dimensions) {
  if (dimensions.empty()) return x;
  return Make(Opcode::kReverse, {x}, Dimensions{std::move(dimensions)});
}

Op Builder::Slice(Op x, SliceBounds bounds) {
  if (bounds.limits == x->dims() && IsFilled(bounds.starts, x->rank(), 0) &&
      IsFilled(bounds.strides, x->rank(), 1)) {
    return x;
  }
  return Make(Opcode::kSlice, {x}, std::move(bounds));
}

Op Builder::SliceInDim(Op x, int64_t dimension, int64_t start, int64_t limit, int64_t stride) {
  if (dimension < 0 || dimension >= x->rank()) {
    Update(absl::InvalidArgumentError(
        absl::StrCat("slice: dimension ", dimension, " is out of range for ", Excerpt(x->shape))));
    return Placeholder(*computation_);
  }
  SliceBounds bounds{Dims(x->rank(), 0), x->dims(), Dims(x->rank(), 1)};
  bounds.starts[dimension] = start;
  bounds.limits[dimension] = limit;
  bounds.strides[dimension] = stride;
  return Slice(x, std::move(bounds));
}

Op Builder::Pad(Op x, Op value, Padding padding) {
  if (IsFilled(padding.low, x->rank(), 0) && IsFilled(padding.high, x->rank(), 0) &&
      IsFilled(padding.interior, x->rank(), 0)) {
    return x;
  }
  return Make(Opcode::kPad, {x, value}, std::move(padding));
}

Op Builder::Concatenate(std::vector<Op> parts, int64_t dimension) {
  if (parts.size() == 1) return parts[0];
  return Make(Opcode::kConcatenate, std::move(parts), Number{dimension});
}

Op Builder::DynamicSlice(Op x, const std::vector<Op>& starts, Dims sizes) {
  std::vector<Op> operands = {x};
  operands.insert(operands.end(), starts.begin(), starts.end());
  return Make(Opcode::kDynamicSlice, std::move(operands), SliceSizes{std::move(sizes)});
}

Op Builder::DynamicUpdateSlice(Op x, Op update, const std::vector<Op>& starts) {
  std::vector<Op> operands = {x, update};
  operands.insert(operands.end(), starts.begin(), starts.end());
  return Make(Opcode::kDynamicUpdateSlice, std::move(operands));
}

Op Builder::Dot(Op lhs, Op rhs, DotSpec spec) {
  return Make(Opcode::kDot, {lhs, rhs}, std::move(spec));
}

Op Builder::Reduce(Op x, Op init, Dims dimensions, Opcode combiner) {
  return Make(Opcode::kReduce, {x, init}, Dimensions{std::move(dimensions)},
              {Combiner(combiner, x->type())});
}

Computation* Builder::Combiner(Opcode opcode, ElementType type) {
  Builder b(*module_, absl::StrCat(AbslView(Name(opcode)), "_", AbslView(Name(type))));
  Op lhs = b.Parameter(Shape(type, {}));
  Op rhs = b.Parameter(Shape(type, {}));
  Computation* combiner = b.Finish(b.Make(opcode, {lhs, rhs}));
  Update(b.status());
  return combiner;
}

Op Builder::Element(Op tuple, int64_t index) {
  if (tuple->opcode == Opcode::kTuple && index >= 0 && index < std::ssize(tuple->operands)) {
    return tuple->operand(index);
  }
  return Make(Opcode::kGetTupleElement, {tuple}, Number{index});
}

}  // namespace tensord::hlo
