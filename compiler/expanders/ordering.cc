#include "compiler/expanders/ordering.h"

#include "compiler/expanders/arrays.h"
#include "core/array/float_format.h"

namespace tensord::compiler::expanders {
namespace {

ElementType KeyType(ElementType type) { return UnsignedType(BitWidth(type) > 32 ? 64 : 32); }

Expr OrderedFloatBits(Expr x, bool total_order) {
  // Not all the narrowest formats are a sign and a magnitude.
  if (BitWidth(x.type()) < 16) x = Widen(x);
  const int width = BitWidth(x.type());
  const uint64_t sign = uint64_t{1} << (width - 1);
  const Expr bits = Convert(BitcastConvert(x, UnsignedType(width)), KeyType(x.type()));
  const Expr magnitude = bits & (sign - 1);
  return Select(bits < sign, bits | sign, (total_order ? sign - 1 : sign) - magnitude);
}

Expr SortedPositions(Expr key) { return PositionsOf(Unary(Opcode::kSortKeys, WithPositions(key))); }

}  // namespace

Expr OrderedBits(Expr x, bool total_order) {
  if (IsFloat(x.type())) return OrderedFloatBits(x, total_order);
  const ElementType key = KeyType(x.type());
  if (!IsSignedInteger(x.type())) return Convert(x, key);
  const int width = BitWidth(key);
  return BitcastConvert(Convert(x, SignedType(width)), key) ^ (uint64_t{1} << (width - 1));
}

Expr WithPositions(Expr key) {
  return (Convert(key, ElementType::kU64) << 32) |
         Iota(*key.b, ElementType::kU64, key.dims(), key.rank() - 1);
}

Expr PositionsOf(Expr packed) { return Convert(packed, kIndexType); }

Expr StableOrder(const Exprs& keys) {
  Exprs digits;
  for (const Expr& key : keys) {
    if (key.type() == ElementType::kU64) digits.push_back(Convert(key >> 32, ElementType::kU32));
    digits.push_back(Convert(key, ElementType::kU32));
  }
  // One stable pass for each digit, from the least significant.
  Expr order = SortedPositions(digits.back());
  for (auto digit = digits.rbegin() + 1; digit != digits.rend(); ++digit) {
    order = TakeAlong(order, SortedPositions(TakeAlong(*digit, order, -1)), -1);
  }
  return order;
}

}  // namespace tensord::compiler::expanders
