#include "compiler/expanders/expr.h"

#include <initializer_list>
#include <utility>

namespace tensord::compiler::expanders {
namespace {

// The term that decides the others' dimensions: the first of the highest rank.
Expr Widest(std::initializer_list<Term> terms) {
  Expr widest;
  for (const Term& term : terms) {
    const Expr* expr = term.expr();
    if (expr != nullptr && (widest.op == nullptr || expr->rank() > widest.rank())) widest = *expr;
  }
  return widest;
}

}  // namespace

int64_t Expr::dim(int64_t axis) const {
  if (axis < 0) axis += rank();
  return axis >= 0 && axis < rank() ? dims()[axis] : 1;
}

Exprs Wrap(Builder& b, const std::vector<Op>& ops) {
  Exprs exprs;
  for (Op op : ops) exprs.push_back({&b, op});
  return exprs;
}

std::vector<Op> Unwrap(const Exprs& exprs) {
  std::vector<Op> ops;
  for (const Expr& expr : exprs) ops.push_back(expr.op);
  return ops;
}

Exprs Untuple(Expr x) {
  if (!x.op->shape.is_tuple()) return {x};
  Exprs elements;
  for (size_t i = 0; i < x.op->shape.elements().size(); ++i) {
    elements.push_back({x.b, x.b->Element(x.op, static_cast<int64_t>(i))});
  }
  return elements;
}

Op ShapedLike(Op original, const Exprs& exprs) {
  return original->shape.is_tuple() ? exprs[0].b->Tuple(Unwrap(exprs)) : exprs[0].op;
}

Expr Term::Fill(Builder& b, ElementType type, const Dims& dims) const {
  if (const Expr* x = expr()) return x->rank() == 0 ? Expr{&b, b.Broadcast(x->op, dims, {})} : *x;
  if (const auto* number = std::get_if<double>(&value_)) return {&b, b.Splat(type, *number, dims)};
  const int64_t integer = std::get<int64_t>(value_);
  return {&b, IsInteger(type) ? b.IntegerSplat(type, integer, dims)
                              : b.Splat(type, static_cast<double>(integer), dims)};
}

Expr Binary(Opcode opcode, Term x, Term y, hlo::Attributes attributes) {
  const Expr like = Widest({x, y});
  return {like.b, like.b->Make(opcode, {FullLike(like, x).op, FullLike(like, y).op},
                               std::move(attributes))};
}

Expr Select(Expr predicate, Term on_true, Term on_false) {
  Builder& b = *predicate.b;
  const ElementType type = Widest({on_true, on_false}).type();
  const Dims& dims = Widest({predicate, on_true, on_false}).dims();
  return {&b, b.Make(Opcode::kSelect,
                     {Full(b, predicate.type(), dims, predicate).op,
                      Full(b, type, dims, on_true).op, Full(b, type, dims, on_false).op})};
}

Expr RealPart(Expr x) { return IsComplex(x.type()) ? Unary(Opcode::kReal, x) : x; }

Expr Conjugate(Expr x) {
  if (!IsComplex(x.type())) return x;
  return Binary(Opcode::kComplex, RealPart(x), -Unary(Opcode::kImag, x));
}

Expr Widen(Expr x) {
  return IsFloat(x.type()) && BitWidth(x.type()) < 32 ? Convert(x, ElementType::kF32) : x;
}

}  // namespace tensord::compiler::expanders
