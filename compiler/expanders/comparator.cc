#include "compiler/expanders/comparator.h"

#include <absl/container/flat_hash_set.h>

#include <optional>
#include <utility>

#include "compiler/expanders/apply.h"

namespace tensord::compiler::expanders {
namespace {

using hlo::Direction;

// Whether `x` and `y` are the same function, of the parameters 2i and 2i + `shift` respectively.
bool SameFunction(Op x, Op y, int64_t shift) {
  std::vector<std::pair<Op, Op>> pending = {{x, y}};
  absl::flat_hash_set<std::pair<Op, Op>> seen;
  while (!pending.empty()) {
    const auto [a, b] = pending.back();
    pending.pop_back();
    if (!seen.emplace(a, b).second) continue;
    if (a->opcode != b->opcode || a->shape != b->shape) return false;
    if (a->opcode == Opcode::kParameter) {
      if (a->number() % 2 != 0 || b->number() != a->number() + shift) return false;
      continue;
    }
    if (a->attributes != b->attributes || a->operands.size() != b->operands.size()) return false;
    for (size_t i = 0; i < a->operands.size(); ++i) {
      pending.emplace_back(a->operands[i], b->operands[i]);
    }
  }
  return true;
}

bool IsCompare(Op op, Direction direction) {
  return op->opcode == Opcode::kCompare && op->get<hlo::Comparison>().direction == direction;
}

// compare(f(a), f(b)), or compare(f(b), f(a)), which counts as descending.
std::optional<SortKey> ComparedKey(Op compare) {
  const Op lhs = compare->operand(0);
  const Op rhs = compare->operand(1);
  const bool total_order = IsFloat(lhs->type()) && compare->get<hlo::Comparison>().total_order;
  if (SameFunction(lhs, rhs, 1)) return SortKey{lhs, false, total_order};
  if (SameFunction(rhs, lhs, 1)) return SortKey{rhs, true, total_order};
  return std::nullopt;
}

std::optional<SortKey> StrictOrder(Op op) {
  const bool greater = IsCompare(op, Direction::kGt);
  if (!greater && !IsCompare(op, Direction::kLt)) return std::nullopt;
  std::optional<SortKey> key = ComparedKey(op);
  if (key) key->descending ^= greater;
  return key;
}

// One key of a lexicographic comparison: `rest` decides where `tie` finds the keys equal.
struct Level {
  Op order;
  Op tie;
  Direction tie_direction;
  Op rest;
};

// The ways to read `op` as a Level.
std::vector<Level> Readings(Op op) {
  if (op->opcode == Opcode::kSelect) {
    return {{op->operand(2), op->operand(0), Direction::kEq, op->operand(1)},
            {op->operand(1), op->operand(0), Direction::kNe, op->operand(2)}};
  }
  std::vector<Level> levels;
  if (op->opcode != Opcode::kOr) return levels;
  for (const int side : {0, 1}) {
    const Op both = op->operand(1 - side);
    if (both->opcode != Opcode::kAnd) continue;
    levels.push_back({op->operand(side), both->operand(0), Direction::kEq, both->operand(1)});
    levels.push_back({op->operand(side), both->operand(1), Direction::kEq, both->operand(0)});
  }
  return levels;
}

// Adds the leading key of `op` and gives what breaks its ties, or null if `op` has no such form.
Op TakeLeadingKey(Op op, std::vector<SortKey>& keys) {
  for (const Level& level : Readings(op)) {
    const std::optional<SortKey> key = StrictOrder(level.order);
    if (!key || !IsCompare(level.tie, level.tie_direction)) continue;
    const std::optional<SortKey> tied = ComparedKey(level.tie);
    if (tied && tied->total_order == key->total_order && SameFunction(tied->value, key->value, 0)) {
      keys.push_back(*key);
      return level.rest;
    }
  }
  return nullptr;
}

}  // namespace

std::vector<SortKey> MatchSortKeys(const hlo::Computation& comparator) {
  if (!IsElementwise(comparator)) return {};
  std::vector<SortKey> keys;
  for (Op op = comparator.root; op != nullptr; op = TakeLeadingKey(op, keys)) {
    if (const std::optional<SortKey> last = StrictOrder(op)) {
      keys.push_back(*last);
      return keys;
    }
  }
  return {};
}

}  // namespace tensord::compiler::expanders
