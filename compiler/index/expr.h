// Symbolic index arithmetic: sums of variables, quotients and remainders, each with a known range.
// Fusion uses it to see which elements a kernel reads, and the emitter to see which are neighbours.
#pragma once

#include <absl/container/inlined_vector.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

namespace tensord::compiler {

class ExprPool;
struct Atom;

struct Term {
  const Atom* atom;
  int64_t coefficient;
  bool operator==(const Term&) const = default;
};

using Terms = absl::InlinedVector<Term, 4>;

// What is known of a value without computing it.
struct Facts {
  int64_t min = 0;
  int64_t max = 0;
  uint64_t levels = 0;  // Bit n is set if it depends on the loop at depth n.
  int lanes = 1;        // More than 1 if it differs between the lanes of a vector.
};

// constant + the sum of the terms. Always simplified and interned, so equal forms are equal values
// of this class. Division rounds down. Valid while its pool lives.
class Expr {
 public:
  Expr() = default;

  explicit operator bool() const { return node_ != nullptr; }
  ExprPool& pool() const { return *node_->pool; }
  const Terms& terms() const { return node_->terms; }
  int64_t constant() const { return node_->constant; }
  const Facts& facts() const { return node_->facts; }
  bool is_constant() const { return terms().empty(); }
  bool IsWithin(int64_t low, int64_t high) const {
    return facts().min >= low && facts().max <= high;
  }
  // No quotients or remainders.
  bool IsLinear() const;
  // Of `variable` as a term of its own; zero if it is none.
  int64_t CoefficientOf(Expr variable) const;
  // The value in one lane, if the lane is all that it depends on.
  std::optional<int64_t> InLane(int64_t lane) const;

  Expr operator+(Expr other) const;
  Expr operator-(Expr other) const { return *this + other * -1; }
  Expr operator+(int64_t offset) const;
  Expr operator-(int64_t offset) const { return *this + -offset; }
  Expr operator*(int64_t factor) const;
  Expr operator/(int64_t divisor) const;
  Expr operator%(int64_t divisor) const;

  bool operator==(const Expr&) const = default;
  template <typename H>
  friend H AbslHashValue(H state, Expr expr) {
    return H::combine(std::move(state), expr.node_);
  }

 private:
  friend class ExprPool;
  struct Node {
    ExprPool* pool;
    Terms terms;  // Ordered by Atom::id.
    int64_t constant;
    Facts facts;
  };
  explicit Expr(const Node* node) : node_(node) {}

  const Node* node_ = nullptr;
};

struct Atom {
  enum class Kind : uint8_t { kVariable, kLane, kQuotient, kRemainder };

  Kind kind;
  int id;
  Facts facts;
  Expr dividend;  // Never negative.
  int64_t divisor = 1;
  Expr quotient;  // Of a remainder: dividend / divisor.
  // Its value in each lane, if it is a quotient or remainder that depends on nothing else.
  std::vector<int64_t> by_lane;
};

class ExprPool {
 public:
  ExprPool();
  ExprPool(const ExprPool&) = delete;
  ExprPool& operator=(const ExprPool&) = delete;
  ~ExprPool();

  Expr Constant(int64_t value) { return Sum({}, value); }
  // A new unknown, or a constant if its range has one value.
  Expr Variable(Facts facts);
  // Counts from 0 to size - 1. Loops of one depth and size get the same variable.
  Expr Counter(int level, int64_t size);
  // The position in a vector of `lanes` elements.
  Expr Lane(int lanes);
  Expr Sum(Terms terms, int64_t constant);

 private:
  friend class Expr;
  struct Tables;

  Expr Intern(Terms terms, int64_t constant);
  Expr NewAtom(Atom atom);
  Expr Divide(Atom::Kind kind, Expr dividend, int64_t divisor);

  std::unique_ptr<Tables> tables_;
};

// The bit of Facts::levels for a loop. Loops deeper than the last bit share it.
inline uint64_t LevelBit(int level) { return uint64_t{1} << (level < 63 ? level : 63); }

}  // namespace tensord::compiler
