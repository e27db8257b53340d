#include "compiler/expanders/matrix_ops.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>

#include "hlo/ir/errors.h"

namespace tensord::compiler::expanders {
namespace {

Expr OnBothParts(Opcode opcode, Expr x, Expr real) {
  if (!IsComplex(x.type())) return Binary(opcode, x, real);
  return Binary(Opcode::kComplex, Binary(opcode, RealPart(x), real),
                Binary(opcode, Unary(Opcode::kImag, x), real));
}

}  // namespace

Expr PerMatrix(Expr values, Expr like) {
  return Broadcast(Reshape(values, {-1}), like.dims(), {kBatch});
}

Expr PerRow(Expr values, Expr like) {
  return Broadcast(Reshape(values, {like.dim(kBatch), -1}), like.dims(), {kBatch, kRows});
}

Expr PerColumn(Expr values, Expr like) {
  return Broadcast(Reshape(values, {like.dim(kBatch), -1}), like.dims(), {kBatch, kColumns});
}

Expr SquaredMagnitude(Expr x) {
  const Expr square = RealPart(x) * RealPart(x);
  return IsComplex(x.type()) ? square + Unary(Opcode::kImag, x) * Unary(Opcode::kImag, x) : square;
}

Expr LargestOf(Expr x) {
  Expr size = Abs(RealPart(x));
  if (IsComplex(x.type())) size = Max(size, Abs(Unary(Opcode::kImag, x)));
  return Reduce(size, {kRows, kColumns}, Opcode::kMaximum, 0);
}

Expr PowerOfTwoNear(Expr magnitude) {
  const bool wide = magnitude.type() == ElementType::kF64;
  const Expr exponent = BitcastConvert(magnitude, wide ? ElementType::kU64 : ElementType::kU32) &
                        (wide ? int64_t{0x7FF} << 52 : int64_t{0xFF} << 23);
  return Select(Equal(exponent, 0), 1, BitcastConvert(exponent, magnitude.type()));
}

Expr DiagonalOf(Expr x) {
  const int64_t count = std::min(x.dim(kRows), x.dim(kColumns));
  const int64_t stride = x.dim(kColumns) + 1;
  const hlo::SliceBounds bounds = {{0, 0}, {x.dim(kBatch), (count - 1) * stride + 1}, {1, stride}};
  return {x.b, x.b->Make(Opcode::kSlice, {Reshape(x, {x.dim(kBatch), -1}).op}, bounds)};
}

Shape VectorsShape(Expr x, ElementType type, int64_t length) {
  return {type, WithDim({x.dims().begin(), x.dims().end() - 1}, -1, length)};
}

Op ResultsOfCall(Op call, Exprs results) {
  const std::vector<Shape> shapes = call->shape.Leaves();
  for (size_t i = 0; i < results.size(); ++i) results[i].op = FromMatrices(results[i], shapes[i]);
  return ShapedLike(call, results);
}

Op IdentitiesFor(Builder& b, Op call) {
  Exprs results;
  for (const Shape& shape : call->shape.Leaves()) {
    const auto index = [&](int64_t axis) {
      return Iota(b, kIndexType, shape.dims(), std::max<int64_t>(shape.rank() + axis, 0));
    };
    results.push_back(Convert(Equal(index(-2), index(-1)), shape.element_type()));
  }
  return ShapedLike(call, results);
}

Expr Times(Expr x, Expr factor) { return OnBothParts(Opcode::kMultiply, x, factor); }
Expr Over(Expr x, Expr divisor) { return OnBothParts(Opcode::kDivide, x, divisor); }

bool RefuseCall(Builder& b, Op call, const std::string& reason) {
  const std::string& target = call->get<hlo::CustomCallSpec>().target;
  b.Update(hlo::Located(*call, absl::InvalidArgumentError(absl::StrCat(target, ": ", reason))));
  return false;
}

bool CheckTakesMatrices(Builder& b, Op call, size_t operands) {
  if (call->operands.size() != operands) {
    return RefuseCall(
        b, call, absl::StrCat("expected ", operands, " operands, got ", call->operands.size()));
  }
  const Shape& shape = call->operand(0)->shape;
  if (shape.rank() < 2 || !(IsFloat(shape.element_type()) || IsComplex(shape.element_type()))) {
    return RefuseCall(
        b, call, absl::StrCat("expected float or complex matrices, got ", hlo::Excerpt(shape)));
  }
  return CheckIndexable(b, call, std::max(shape.dims().back(), shape.dim(shape.rank() - 2)));
}

bool CheckCallResults(Builder& b, Op call, const std::vector<Shape>& expected) {
  const bool is_bare = expected.size() == 1 && call->shape.is_array();
  return CheckCallShape(b, call, "the result", is_bare ? expected[0] : Shape::Tuple(expected),
                        call->shape);
}

std::optional<size_t> CheckConfig(Builder& b, Op call, const std::vector<std::string>& words) {
  const std::string& text = call->get<hlo::CustomCallSpec>().backend_config;
  const auto found = std::ranges::find(words, text);
  if (found != words.end()) return found - words.begin();
  RefuseCall(b, call,
             absl::StrCat("expected a backend_config of ", absl::StrJoin(words, " or "), ", got '",
                          hlo::Excerpt(text), "'"));
  return std::nullopt;
}

bool CheckCallShape(Builder& b, Op call, const char* what, const Shape& expected,
                    const Shape& actual) {
  return EqualIgnoringLayout(expected, actual) ||
         RefuseCall(b, call,
                    absl::StrCat(what, ": expected ", hlo::Excerpt(expected), ", got ",
                                 hlo::Excerpt(actual)));
}

}  // namespace tensord::compiler::expanders
