// Lets an expansion read as a formula: `Select(x < 0, -x, x * 2)` builds those instructions.
#pragma once

#include <concepts>
#include <cstdint>
#include <variant>
#include <vector>

#include "hlo/builder/builder.h"

namespace tensord::compiler::expanders {

using hlo::Builder;
using hlo::Op;
using hlo::Opcode;

// An instruction, and the builder that takes whatever is computed from it.
struct Expr {
  Builder* b = nullptr;
  Op op = nullptr;

  ElementType type() const { return op->type(); }
  const Dims& dims() const { return op->dims(); }
  int64_t rank() const { return op->rank(); }
  int64_t count() const { return op->shape.element_count(); }
  // A negative axis counts from the end. Safe on a failed builder's placeholder.
  int64_t dim(int64_t axis) const;
};
using Exprs = std::vector<Expr>;

Exprs Wrap(Builder& b, const std::vector<Op>& ops);
std::vector<Op> Unwrap(const Exprs& exprs);
// The elements of a tuple, or an array itself.
Exprs Untuple(Expr x);
// The reverse: a tuple if `original` gives one, else the only array.
Op ShapedLike(Op original, const Exprs& exprs);

// An operand of an elementwise formula. A number takes the other operand's type; numbers and
// scalars are broadcast.
class Term {
 public:
  // NOLINTBEGIN(google-explicit-constructor)
  Term(Expr expr) : value_(expr) {}
  Term(double number) : value_(number) {}
  template <std::integral T>
  Term(T number) : value_(static_cast<int64_t>(number)) {}
  // NOLINTEND(google-explicit-constructor)

  const Expr* expr() const { return std::get_if<Expr>(&value_); }
  Expr Fill(Builder& b, ElementType type, const Dims& dims) const;

 private:
  std::variant<Expr, int64_t, double> value_;
};

inline Expr Full(Builder& b, ElementType type, const Dims& dims, Term value) {
  return value.Fill(b, type, dims);
}
inline Expr FullLike(Expr like, Term value) {
  return value.Fill(*like.b, like.type(), like.dims());
}
inline Expr Iota(Builder& b, ElementType type, const Dims& dims, int64_t axis) {
  return {&b, b.Iota(type, dims, axis)};
}

// Of two terms, at least one must be an Expr.
Expr Binary(Opcode opcode, Term x, Term y, hlo::Attributes attributes = {});
Expr Select(Expr predicate, Term on_true, Term on_false);
inline Expr Unary(Opcode opcode, Expr x) { return {x.b, x.b->Make(opcode, {x.op})}; }
inline Expr Compare(hlo::Direction direction, Term x, Term y) {
  return Binary(Opcode::kCompare, x, y, hlo::Comparison{direction});
}
inline Expr Convert(Expr x, ElementType type) { return {x.b, x.b->Convert(x.op, type)}; }
inline Expr BitcastConvert(Expr x, ElementType type) {
  return {x.b, x.b->BitcastConvert(x.op, type)};
}

inline Expr operator+(Term x, Term y) { return Binary(Opcode::kAdd, x, y); }
inline Expr operator-(Term x, Term y) { return Binary(Opcode::kSubtract, x, y); }
inline Expr operator*(Term x, Term y) { return Binary(Opcode::kMultiply, x, y); }
inline Expr operator/(Term x, Term y) { return Binary(Opcode::kDivide, x, y); }
inline Expr operator%(Term x, Term y) { return Binary(Opcode::kRemainder, x, y); }
inline Expr operator&(Term x, Term y) { return Binary(Opcode::kAnd, x, y); }
inline Expr operator|(Term x, Term y) { return Binary(Opcode::kOr, x, y); }
inline Expr operator^(Term x, Term y) { return Binary(Opcode::kXor, x, y); }
inline Expr operator<<(Term x, Term y) { return Binary(Opcode::kShiftLeft, x, y); }
inline Expr operator>>(Term x, Term y) { return Binary(Opcode::kShiftRightLogical, x, y); }
inline Expr operator<(Term x, Term y) { return Compare(hlo::Direction::kLt, x, y); }
inline Expr operator<=(Term x, Term y) { return Compare(hlo::Direction::kLe, x, y); }
inline Expr operator>(Term x, Term y) { return Compare(hlo::Direction::kGt, x, y); }
inline Expr operator>=(Term x, Term y) { return Compare(hlo::Direction::kGe, x, y); }
inline Expr operator-(Expr x) { return Unary(Opcode::kNegate, x); }
inline Expr operator~(Expr x) { return Unary(Opcode::kNot, x); }

inline Expr Equal(Term x, Term y) { return Compare(hlo::Direction::kEq, x, y); }
inline Expr Min(Term x, Term y) { return Binary(Opcode::kMinimum, x, y); }
inline Expr Max(Term x, Term y) { return Binary(Opcode::kMaximum, x, y); }
inline Expr Atan2(Term y, Term x) { return Binary(Opcode::kAtan2, y, x); }
inline Expr Abs(Expr x) { return Unary(Opcode::kAbs, x); }
inline Expr Sqrt(Expr x) { return Unary(Opcode::kSqrt, x); }
inline Expr Exp(Expr x) { return Unary(Opcode::kExp, x); }
inline Expr Log(Expr x) { return Unary(Opcode::kLog, x); }
inline Expr Log1p(Expr x) { return Unary(Opcode::kLog1p, x); }
inline Expr Sin(Expr x) { return Unary(Opcode::kSine, x); }
inline Expr Cos(Expr x) { return Unary(Opcode::kCosine, x); }

// These three take real arrays too.
Expr RealPart(Expr x);
Expr Conjugate(Expr x);
// In f32 if `x` is a narrower float.
Expr Widen(Expr x);

}  // namespace tensord::compiler::expanders
