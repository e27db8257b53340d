// One computation of a random program, while it grows.
#pragma once

#include <absl/functional/function_ref.h>

#include <string>
#include <vector>

#include "hlo/ir/scalar.h"
#include "tensord/literal.h"
#include "tests/compiler/random/dice.h"
#include "tests/compiler/random/value.h"

namespace tensord::random_programs {

// What an op needs of an operand.
using Need = bool (*)(const Value&);
bool Movable(const Value& v);
bool Numeric(const Value& v);  // Not opaque.
bool Real(const Value& v);     // Nor complex.
bool Exact(const Value& v);    // Numeric, with no error.
bool ExactReal(const Value& v);
bool Integral(const Value& v);
bool Roundable(const Value& v);  // Numeric, of a type that CanRound.

class Scope {
 public:
  // The entry, whose arrays have up to about `budget` elements.
  Scope(hlo::Module& module, Dice& dice, int64_t budget);
  // A computation that `outer` calls. All that it computes is exact.
  Scope(Scope& outer, std::string name);

  Builder& b() { return b_; }
  Dice& dice() { return *dice_; }
  int64_t budget() const { return budget_; }
  int depth() const { return depth_; }
  bool may_round() const { return depth_ == 0; }
  const std::vector<Literal>& arguments() const { return arguments_; }

  // Offers a value to later ops.
  void Add(const Value& v) { pool_.push_back({v, false}); }
  // Those that no op has taken.
  std::vector<Value> Unused() const;

  // A recent value that meets the need, or else a new one.
  Value Pick(Need need);
  // A value of this shape: an earlier one, converted and reindexed as needed, or a new one.
  Value Shaped(ElementType type, const Dims& dims, Need need);
  Value Like(const Value& v, Need need) { return Shaped(v.type(), v.dims(), need); }
  // A new exact value: in the entry most often a parameter, else a constant or made of an iota.
  Value Fresh(ElementType type, const Dims& dims);
  // A new parameter of the entry, with arbitrary bits.
  Value Opaque(ElementType type, const Dims& dims);
  // Integers of which most lie below `limit`, some a little outside and a few far away.
  Expr Indices(ElementType type, const Dims& dims, int64_t limit);

  // Any type but f8e8m0fnu, which has no zero.
  ElementType AnyType();
  ElementType IndexType();
  Dims AnyDims(int64_t rank, int64_t elements);
  Shape WithAnyLayout(const Shape& shape);

 private:
  struct Entry {
    Value value;
    bool used;
  };
  using Filler = absl::FunctionRef<hlo::Scalar()>;

  Entry* Find(absl::FunctionRef<bool(const Value&)> accepts);
  Literal Filled(const Shape& shape, Filler element);
  Expr Parameter(const Shape& shape, Filler element);
  hlo::Scalar SmallNumber(ElementType type, int64_t bound);

  Builder b_;
  Dice* dice_;
  int64_t budget_;
  int depth_ = 0;
  std::vector<Entry> pool_;
  std::vector<Literal> arguments_;
};

}  // namespace tensord::random_programs
