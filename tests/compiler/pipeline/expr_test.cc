#include "compiler/index/expr.h"

#include <gtest/gtest.h>

#include <map>
#include <random>

#include "compiler/index/index_map.h"

namespace tensord::compiler {
namespace {

using Assignment = std::map<const Atom*, int64_t>;

int64_t ValueOf(Expr expr, const Assignment& variables) {
  int64_t sum = expr.constant();
  for (const auto& [atom, coefficient] : expr.terms()) {
    if (!atom->dividend) {
      sum += coefficient * variables.at(atom);
      continue;
    }
    const int64_t dividend = ValueOf(atom->dividend, variables);
    EXPECT_GE(dividend, 0);
    const bool quotient = atom->kind == Atom::Kind::kQuotient;
    sum += coefficient * (quotient ? dividend / atom->divisor : dividend % atom->divisor);
  }
  return sum;
}

TEST(Expr, SimplificationKeepsValuesAndRanges) {
  std::mt19937_64 random(7);
  for (int trial = 0; trial < 2000; ++trial) {
    ExprPool pool;
    Assignment variables;
    std::vector<std::pair<Expr, int64_t>> known;
    for (int i = 0; i < 3; ++i) {
      const int64_t size = 2 + random() % 23;
      known.emplace_back(pool.Counter(i, size), random() % size);
      variables[known.back().first.terms()[0].atom] = known.back().second;
    }
    for (int step = 0; step < 12; ++step) {
      const auto [a, x] = known[random() % known.size()];
      const auto [b, y] = known[random() % known.size()];
      const int64_t k = 1 + random() % 12;
      const int64_t remainder = (x % k + k) % k;
      const std::pair<Expr, int64_t> choices[] = {{a * k + b, x * k + y},
                                                  {a - b - k, x - y - k},
                                                  {a / k, (x - remainder) / k},
                                                  {a % k, remainder}};
      const auto [expr, value] = known.emplace_back(choices[random() % 4]);
      ASSERT_EQ(ValueOf(expr, variables), value) << "trial " << trial;
      ASSERT_TRUE(expr.facts().min <= value && value <= expr.facts().max) << "trial " << trial;
    }
  }
}

TEST(Expr, LinearizeUndoesDelinearize) {
  ExprPool pool;
  const Dims dims = {5, 1, 6, 7, 3};
  const Expr position = pool.Counter(0, 630 / 7) * 7 + pool.Lane(7);
  EXPECT_EQ(Linearize(pool, Delinearize(position, dims), dims), position);
}

TEST(Expr, LanesThatDivideAnAxisStayOnIt) {
  ExprPool pool;
  const Index index = Delinearize(pool.Counter(0, 80) * 8 + pool.Lane(8), {10, 64});
  EXPECT_EQ(index[0].facts().lanes, 1);
  EXPECT_EQ(index[1].CoefficientOf(pool.Lane(8)), 1);
}

}  // namespace
}  // namespace tensord::compiler
