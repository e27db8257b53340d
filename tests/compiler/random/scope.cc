#include "tests/compiler/random/scope.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace tensord::random_programs {
namespace {

constexpr int64_t kMaxConstantElements = 64;
// Beyond this share of its bound, a value's error would hide the faults of later ops.
constexpr double kMaxRelativeError = 0.03;

}  // namespace

bool Movable(const Value& /*v*/) { return true; }
bool Numeric(const Value& v) { return !v.opaque() && v.error <= kMaxRelativeError * v.bound; }
bool Real(const Value& v) { return Numeric(v) && !IsComplex(v.type()); }
bool Exact(const Value& v) { return !v.opaque() && v.exact(); }
bool ExactReal(const Value& v) { return Exact(v) && Real(v); }
bool Integral(const Value& v) { return IsInteger(v.type()); }
bool Roundable(const Value& v) { return Numeric(v) && CanRound(v.type()); }

Scope::Scope(hlo::Module& module, Dice& dice, int64_t budget)
    : b_(module, "main"), dice_(&dice), budget_(budget) {}

Scope::Scope(Scope& outer, std::string name)
    : b_(outer.b_.module(), std::move(name)),
      dice_(outer.dice_),
      budget_(outer.budget_ / 2),
      depth_(outer.depth_ + 1) {}

std::vector<Value> Scope::Unused() const {
  std::vector<Value> unused;
  for (const Entry& entry : pool_) {
    if (!entry.used) unused.push_back(entry.value);
  }
  return unused;
}

Scope::Entry* Scope::Find(absl::FunctionRef<bool(const Value&)> accepts) {
  Entry* found = nullptr;
  for (auto entry = pool_.rbegin(); entry != pool_.rend(); ++entry) {
    if (!accepts(entry->value)) continue;
    found = &*entry;
    if (dice_->Percent(75)) break;
  }
  if (found != nullptr) found->used = true;
  return found;
}

Value Scope::Pick(Need need) {
  const auto accepts = [&](const Value& v) { return need(v) && v.x.count() <= 4 * budget_; };
  if (const Entry* entry = Find(accepts)) return entry->value;
  hlo::Instruction candidate;
  do {
    const ElementType type = AnyType();
    candidate.shape =
        Shape(type, AnyDims(dice_->OneOf({0, 1, 1, 2, 2, 2, 2, 3, 3, 4, 5}), budget_));
  } while (!need({{&b_, &candidate}}));
  const Value fresh = Fresh(candidate.type(), candidate.dims());
  pool_.push_back({fresh, true});
  return fresh;
}

Value Scope::Shaped(ElementType type, const Dims& dims, Need need) {
  if (type == ElementType::kF8E8M0FNU) return {Full(b_, type, dims, 2), kOpaque};
  const auto converts = [&](const Value& v) {
    return need(v) && v.x.count() > 0 &&
           (v.type() == type || Exact(v) || (Roundable(v) && CanRound(type)));
  };
  const auto fits = [&](const Value& v) { return v.dims() == dims && converts(v); };
  if (const Entry* entry = dice_->Percent(50) ? Find(fits) : nullptr) {
    return Cast(entry->value, type);
  }
  if (!dims.empty() && dice_->Percent(25)) {
    const Dims axes = dice_->Subset(Range(0, std::ssize(dims)), 40);
    Dims sizes;
    for (const int64_t axis : axes) sizes.push_back(dims[axis]);
    const Value smaller = Shaped(type, sizes, need);
    return smaller.Moved(Broadcast(smaller.x, dims, axes));
  }
  if (const Entry* entry = dice_->Percent(depth_ > 0 ? 80 : 25) ? Find(converts) : nullptr) {
    return Resized(Cast(entry->value, type), dims);
  }
  return Fresh(type, dims);
}

Literal Scope::Filled(const Shape& shape, Filler element) {
  Literal literal = *Literal::Uninitialized(shape);
  std::byte* bytes = literal.mutable_bytes().data();
  for (int64_t i = 0, count = shape.element_count(); i < count; ++i) element().Store(bytes, i);
  return literal;
}

Expr Scope::Parameter(const Shape& shape, Filler element) {
  arguments_.push_back(Filled(WithAnyLayout(shape), element));
  return {&b_, b_.Parameter(arguments_.back().shape())};
}

hlo::Scalar Scope::SmallNumber(ElementType type, int64_t bound) {
  if (type == ElementType::kPred) return hlo::Scalar::FromInteger(type, dice_->Below(2));
  if (IsComplex(type)) {
    const auto re = static_cast<double>(dice_->Between(-bound / 2, bound / 2));
    const auto im = static_cast<double>(dice_->Between(-bound / 2, bound / 2));
    return hlo::Scalar::FromComplex(type, {re, im});
  }
  if (IsInteger(type) && dice_->Percent(15)) {
    const uint64_t top = uint64_t{1} << (BitWidth(type) - 1);
    return hlo::Scalar::FromBits(type, dice_->OneOf({top, top - 1, dice_->Bits(), dice_->Bits()}));
  }
  return hlo::Scalar::FromInteger(type, dice_->Between(-bound, bound));
}

Value Scope::Fresh(ElementType type, const Dims& dims) {
  const Shape shape(type, dims);
  const double bound = IsInexact(type) ? std::min(ExactLimit(type), 8.0) : 0;
  const auto element = [&] {
    return SmallNumber(type, IsInexact(type) ? static_cast<int64_t>(bound) : 20);
  };
  if (depth_ == 0 && dice_->Percent(85)) return {Parameter(shape, element), bound};
  if (shape.element_count() <= kMaxConstantElements && (dims.empty() || dice_->Percent(60))) {
    return {{&b_, b_.Constant(Filled(shape, element))}, bound};
  }
  const Expr iota = Iota(b_, ElementType::kS32, dims, dice_->Below(shape.rank()));
  return Cast({type == ElementType::kPred ? iota % 3 : iota}, type);
}

Value Scope::Opaque(ElementType type, const Dims& dims) {
  const auto element = [&] {
    const uint64_t bits = dice_->Bits();
    return hlo::Scalar::FromBits(type, bits, IsComplex(type) ? dice_->Bits() : 0);
  };
  return {Parameter(Shape(type, dims), element), IsInexact(type) ? kOpaque : 0};
}

Expr Scope::Indices(ElementType type, const Dims& dims, int64_t limit) {
  if (depth_ > 0 || dice_->Percent(25)) {
    const Expr computed = Shaped(ElementType::kS32, dims, Exact).x;
    return Convert(dice_->Percent(80) ? Abs(computed) % (limit + 2) : computed, type);
  }
  return Parameter(Shape(type, dims), [&] {
    return dice_->Percent(88) ? hlo::Scalar::FromInteger(type, dice_->Between(0, limit))
                              : SmallNumber(type, 2 * limit + 2);
  });
}

ElementType Scope::AnyType() {
  using enum ElementType;
  if (dice_->Percent(70)) return dice_->OneOf({kF32, kF32, kF32, kF32, kS32, kBF16, kF16, kF64});
  const ElementType type = dice_->From(AllElementTypes());
  return type == kF8E8M0FNU ? kPred : type;
}

ElementType Scope::IndexType() {
  using enum ElementType;
  return dice_->OneOf({kS32, kS32, kS32, kS32, kS64, kU32, kU64, kS8, kU8, kS16});
}

Dims Scope::AnyDims(int64_t rank, int64_t elements) {
  Dims dims;
  for (int64_t left = rank; left > 0; --left) {
    const auto even = static_cast<int64_t>(std::pow(elements, 1.0 / static_cast<double>(left)));
    int64_t size = dice_->Between(std::max<int64_t>(even / 2, 1), std::max<int64_t>(even, 1));
    if (dice_->Percent(20))
      size = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(size)));
    if (left > 1 && dice_->Percent(25)) size = std::min(size, dice_->Between(1, 4));
    elements /= size;
    dims.push_back(dice_->Below(120) == 0 ? 0 : size);
  }
  return dice_->Shuffled(dims);
}

Shape Scope::WithAnyLayout(const Shape& shape) {
  if (dice_->Percent(75)) return {shape.element_type(), shape.dims()};
  return {shape.element_type(), shape.dims(), Layout{dice_->Shuffled(Range(0, shape.rank()))}};
}

}  // namespace tensord::random_programs
