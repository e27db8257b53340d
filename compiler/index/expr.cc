#include "compiler/index/expr.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <deque>
#include <limits>
#include <numeric>
#include <tuple>

namespace tensord::compiler {

template <typename H>
H AbslHashValue(H state, const Term& term) {
  return H::combine(std::move(state), term.atom, term.coefficient);
}

namespace {

// An index that a guard rules out may be huge. Such sums wrap, and their ranges saturate.
int64_t WrappingAdd(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) + static_cast<uint64_t>(b));
}

int64_t WrappingMultiply(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) * static_cast<uint64_t>(b));
}

int64_t Saturate(__int128 value) {
  constexpr int64_t kLimit = std::numeric_limits<int64_t>::max() / 2;
  return static_cast<int64_t>(std::clamp<__int128>(value, -kLimit, kLimit));
}

int64_t FloorDivide(int64_t a, int64_t b) { return a / b - (a % b < 0 ? 1 : 0); }

Facts FactsOf(const Terms& terms, int64_t constant) {
  Facts facts;
  __int128 min = constant;
  __int128 max = constant;
  for (const auto& [atom, coefficient] : terms) {
    const int64_t at_min = Saturate(static_cast<__int128>(coefficient) * atom->facts.min);
    const int64_t at_max = Saturate(static_cast<__int128>(coefficient) * atom->facts.max);
    min += std::min(at_min, at_max);
    max += std::max(at_min, at_max);
    facts.levels |= atom->facts.levels;
    facts.lanes = std::max(facts.lanes, atom->facts.lanes);
  }
  facts.min = Saturate(min);
  facts.max = Saturate(max);
  return facts;
}

void MergeLikeTerms(Terms& terms) {
  std::sort(terms.begin(), terms.end(),
            [](const Term& a, const Term& b) { return a.atom->id < b.atom->id; });
  Terms merged;
  for (const Term& term : terms) {
    if (!merged.empty() && merged.back().atom == term.atom) {
      merged.back().coefficient = WrappingAdd(merged.back().coefficient, term.coefficient);
    } else {
      merged.push_back(term);
    }
    if (merged.back().coefficient == 0) merged.pop_back();
  }
  terms = std::move(merged);
}

void AddScaled(Terms& terms, int64_t& constant, Expr addend, int64_t factor) {
  for (const auto& [atom, coefficient] : addend.terms()) {
    terms.push_back({atom, WrappingMultiply(coefficient, factor)});
  }
  constant = WrappingAdd(constant, WrappingMultiply(addend.constant(), factor));
}

bool ContainsScaled(const Terms& terms, Expr part, int64_t factor) {
  return std::ranges::all_of(part.terms(), [&](const Term& term) {
    const Term scaled{term.atom, WrappingMultiply(term.coefficient, factor)};
    return std::ranges::find(terms, scaled) != terms.end();
  });
}

// Joins one x % d with the (x / d) * d or (x / d % e) * d beside it. This undoes reshapes.
bool JoinDigits(Terms& terms, int64_t& constant) {
  for (const auto [low, coefficient] : terms) {
    if (low->kind != Atom::Kind::kRemainder) continue;
    const int64_t place = WrappingMultiply(coefficient, low->divisor);
    const auto join = [&, low = low, coefficient = coefficient](Expr high, Expr whole) {
      if (high.is_constant() || !ContainsScaled(terms, high, place)) return false;
      terms.push_back({low, -coefficient});
      AddScaled(terms, constant, high, -place);
      AddScaled(terms, constant, whole, coefficient);
      return true;
    };
    if (join(low->quotient, low->dividend)) return true;
    for (const auto [high, high_coefficient] : terms) {
      if (high->kind != Atom::Kind::kRemainder || high_coefficient != place || high == low ||
          high->dividend != low->quotient) {
        continue;
      }
      const Expr whole = low->dividend % (low->divisor * high->divisor);
      if (whole.terms().size() == 1 && join(low->quotient % high->divisor, whole)) return true;
    }
  }
  return false;
}

// expr = factor * multiples + rest, with as much as possible in the former.
std::pair<Expr, Expr> SplitMultiples(Expr expr, int64_t factor) {
  Terms multiples;
  Terms rest;
  for (const auto& [atom, coefficient] : expr.terms()) {
    if (coefficient % factor == 0) {
      multiples.push_back({atom, coefficient / factor});
    } else {
      rest.push_back({atom, coefficient});
    }
  }
  const int64_t carry = FloorDivide(FactsOf(rest, expr.constant()).min, factor);
  return {expr.pool().Sum(multiples, carry),
          expr.pool().Sum(rest, WrappingAdd(expr.constant(), WrappingMultiply(carry, -factor)))};
}

// A factor of the divisor, other than 1, such that the terms it does not divide stay below it.
std::optional<int64_t> CarrylessFactor(Expr expr, int64_t divisor) {
  for (const Term& term : expr.terms()) {
    const int64_t factor = std::gcd(term.coefficient, divisor);
    if (factor > 1 && factor < divisor &&
        SplitMultiples(expr, factor).second.IsWithin(0, factor - 1)) {
      return factor;
    }
  }
  return std::nullopt;
}

const Atom* LoneAtom(Expr expr, Atom::Kind kind) {
  if (expr.terms().size() != 1 || expr.constant() != 0) return nullptr;
  const auto& [atom, coefficient] = expr.terms()[0];
  return coefficient == 1 && atom->kind == kind ? atom : nullptr;
}

}  // namespace

struct ExprPool::Tables {
  std::deque<Expr::Node> nodes;
  std::deque<Atom> atoms;
  absl::flat_hash_map<std::pair<Terms, int64_t>, Expr> sums;
  absl::flat_hash_map<std::tuple<Atom::Kind, Expr, int64_t>, Expr> divisions;
  absl::flat_hash_map<std::pair<int, int64_t>, Expr> counters;
  absl::flat_hash_map<int, Expr> lanes;
};

ExprPool::ExprPool() : tables_(std::make_unique<Tables>()) {}
ExprPool::~ExprPool() = default;

Expr ExprPool::Intern(Terms terms, int64_t constant) {
  auto [entry, added] = tables_->sums.try_emplace(std::pair(terms, constant));
  if (added) {
    const Facts facts = FactsOf(terms, constant);
    tables_->nodes.push_back({this, std::move(terms), constant, facts});
    entry->second = Expr(&tables_->nodes.back());
  }
  return entry->second;
}

Expr ExprPool::Sum(Terms terms, int64_t constant) {
  do {
    MergeLikeTerms(terms);
  } while (JoinDigits(terms, constant));
  return Intern(std::move(terms), constant);
}

Expr ExprPool::NewAtom(Atom atom) {
  if (atom.facts.min == atom.facts.max) return Constant(atom.facts.min);
  atom.id = static_cast<int>(tables_->atoms.size());
  tables_->atoms.push_back(std::move(atom));
  return Intern({{&tables_->atoms.back(), 1}}, 0);
}

Expr ExprPool::Variable(Facts facts) {
  return NewAtom({.kind = Atom::Kind::kVariable, .facts = facts});
}

Expr ExprPool::Counter(int level, int64_t size) {
  Expr& counter = tables_->counters[{level, size}];
  if (!counter) counter = Variable({.max = size - 1, .levels = LevelBit(level)});
  return counter;
}

Expr ExprPool::Lane(int lanes) {
  Expr& lane = tables_->lanes[lanes];
  if (!lane) {
    lane = NewAtom({.kind = Atom::Kind::kLane, .facts = {.max = lanes - 1, .lanes = lanes}});
  }
  return lane;
}

Expr ExprPool::Divide(Atom::Kind kind, Expr dividend, int64_t divisor) {
  const auto key = std::tuple(kind, dividend, divisor);
  if (auto found = tables_->divisions.find(key); found != tables_->divisions.end()) {
    return found->second;
  }
  Atom atom{.kind = kind, .facts = dividend.facts(), .dividend = dividend, .divisor = divisor};
  if (kind == Atom::Kind::kQuotient) {
    atom.facts.min /= divisor;
    atom.facts.max /= divisor;
  } else {
    atom.facts.min = 0;
    atom.facts.max = divisor - 1;
    atom.quotient = dividend / divisor;
  }
  for (int lane = 0; lane < atom.facts.lanes && dividend.InLane(lane); ++lane) {
    const int64_t value = *dividend.InLane(lane);
    atom.by_lane.push_back(kind == Atom::Kind::kQuotient ? value / divisor : value % divisor);
  }
  const Expr result = NewAtom(std::move(atom));
  tables_->divisions.emplace(key, result);
  return result;
}

bool Expr::IsLinear() const {
  return std::ranges::none_of(terms(), [](const Term& term) { return !!term.atom->dividend; });
}

int64_t Expr::CoefficientOf(Expr variable) const {
  if (variable.is_constant()) return 0;
  const auto found = std::ranges::find(terms(), variable.terms()[0].atom, &Term::atom);
  return found == terms().end() ? 0 : found->coefficient;
}

std::optional<int64_t> Expr::InLane(int64_t lane) const {
  int64_t sum = constant();
  for (const auto& [atom, coefficient] : terms()) {
    const bool is_lane = atom->kind == Atom::Kind::kLane;
    if (!is_lane && lane >= std::ssize(atom->by_lane)) return std::nullopt;
    const int64_t value = is_lane ? lane : atom->by_lane[lane];
    sum = WrappingAdd(sum, WrappingMultiply(value, coefficient));
  }
  return sum;
}

Expr Expr::operator+(Expr other) const {
  if (other.is_constant()) return *this + other.constant();
  Terms sum = terms();
  int64_t offset = constant();
  AddScaled(sum, offset, other, 1);
  return pool().Sum(std::move(sum), offset);
}

Expr Expr::operator+(int64_t offset) const {
  return offset == 0 ? *this : pool().Intern(terms(), WrappingAdd(constant(), offset));
}

Expr Expr::operator*(int64_t factor) const {
  if (factor == 1) return *this;
  Terms product;
  int64_t offset = 0;
  AddScaled(product, offset, *this, factor);
  return pool().Sum(std::move(product), offset);
}

Expr Expr::operator/(int64_t divisor) const {
  if (divisor == 1) return *this;
  const auto [whole, rest] = SplitMultiples(*this, divisor);
  if (rest.facts().max < divisor) return whole;
  if (const auto factor = CarrylessFactor(rest, divisor)) {
    return whole + SplitMultiples(rest, *factor).first / (divisor / *factor);
  }
  if (const Atom* inner = LoneAtom(rest, Atom::Kind::kQuotient)) {
    return whole + inner->dividend / (inner->divisor * divisor);
  }
  const Atom* inner = LoneAtom(rest, Atom::Kind::kRemainder);
  if (inner != nullptr && inner->divisor % divisor == 0) {
    return whole + inner->dividend / divisor % (inner->divisor / divisor);
  }
  return whole + pool().Divide(Atom::Kind::kQuotient, rest, divisor);
}

Expr Expr::operator%(int64_t divisor) const {
  const Expr rest = SplitMultiples(*this, divisor).second;
  if (rest.facts().max < divisor) return rest;
  if (const auto factor = CarrylessFactor(rest, divisor)) {
    const auto [high, low] = SplitMultiples(rest, *factor);
    return high % (divisor / *factor) * *factor + low;
  }
  const Atom* inner = LoneAtom(rest, Atom::Kind::kRemainder);
  if (inner != nullptr && inner->divisor % divisor == 0) return inner->dividend % divisor;
  return pool().Divide(Atom::Kind::kRemainder, rest, divisor);
}

}  // namespace tensord::compiler
