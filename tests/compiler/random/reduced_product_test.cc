// Shallow products whose results go through a random epilogue into a reduction.
#include <gtest/gtest.h>

#include <limits>
#include <regex>

#include "compiler/compiler.h"
#include "hlo/builder/builder.h"
#include "hlo/import/text/printer.h"
#include "tests/compiler/random/dice.h"
#include "tests/compiler/random/seeds.h"
#include "tests/compiler/run.h"
#include "tests/support/literals.h"
#include "tests/support/programs.h"
#include "tests/support/status_matchers.h"

namespace tensord::random_programs {
namespace {

// As jnp.argmin spells it.
hlo::Computation* FirstSmallest(hlo::Module& module, ElementType type) {
  using hlo::Direction;
  hlo::Builder b(module, "argmin");
  const hlo::Op x = b.Parameter({type, {}});
  const hlo::Op i = b.Parameter({ElementType::kS32, {}});
  const hlo::Op y = b.Parameter({type, {}});
  const hlo::Op j = b.Parameter({ElementType::kS32, {}});
  const hlo::Op wins =
      b.Make(hlo::Opcode::kOr, {b.Compare(Direction::kLt, x, y), b.Compare(Direction::kNe, x, x)});
  const hlo::Op ties =
      b.Make(hlo::Opcode::kAnd, {b.Compare(Direction::kEq, x, y), b.Compare(Direction::kLt, i, j)});
  return b.Finish(
      b.Tuple({b.Select(wins, x, y), b.Select(b.Make(hlo::Opcode::kOr, {wins, ties}), i, j)}));
}

// The factors are small integers, so that all sums are exact and ties are common. With `near_miss`,
// the sums are a result too.
hlo::Module RandomReducedProduct(uint64_t seed, bool near_miss) {
  using enum ElementType;
  Dice dice(seed);
  hlo::Module module;
  hlo::Builder b(module, "main");
  const int64_t columns = dice.OneOf({51, 64, 65, 129, 250, 1501});
  Dims dims = {(int64_t{1} << 21) / columns + dice.Between(1, 200), columns};
  if (dice.Percent(25)) std::swap(dims[0], dims[1]);
  const int64_t depth = dice.OneOf({3, 16, 50, 97});
  const ElementType type = dice.OneOf({kF32, kF32, kBF16, kF16});
  const auto integers = [&](const Dims& sizes) {
    const hlo::Op x = b.Parameter({kF32, sizes});
    return b.Convert(b.Make(hlo::Opcode::kSign, {x}), type);
  };
  const bool along_depth = dice.Percent(60);
  const hlo::Op left = integers({dims[0], depth});
  const hlo::Op right = integers(along_depth ? Dims{dims[1], depth} : Dims{depth, dims[1]});
  const hlo::Op dot = b.MakeWithShape(
      hlo::Opcode::kDot, {dice.OneOf({type, kF32}), dims}, {left, right},
      hlo::DotSpec{.lhs_contracting = {1}, .rhs_contracting = {along_depth ? 1 : 0}});
  hlo::Op x = dot;
  for (const int64_t axis : {0, 1}) {
    if (!dice.Percent(60)) continue;
    x = b.Subtract(b.Broadcast(b.Convert(integers({dims[axis]}), x->type()), dims, {axis}), x);
  }
  const int64_t axis = dice.Percent(75) ? 1 : 0;
  std::vector<hlo::Op> results;
  if (seed % 3 == 0) {
    const hlo::Op both =
        b.Make(hlo::Opcode::kReduce,
               {x, b.Iota(kS32, dims, axis),
                b.Splat(x->type(), std::numeric_limits<double>::infinity()), b.Splat(kS32, 0)},
               hlo::Dimensions{{axis}}, {FirstSmallest(module, x->type())});
    results = {b.Element(both, 1)};
  } else if (seed % 3 == 1) {
    results = {b.Reduce(b.Convert(x, kF32), b.Splat(kF32, 0), {axis}, hlo::Opcode::kAdd)};
  } else {
    results = {b.Reduce(x, b.Splat(x->type(), -std::numeric_limits<double>::infinity()), {axis},
                        hlo::Opcode::kMaximum)};
  }
  if (near_miss) results.push_back(dot);
  module.entry = b.Finish(b.Tuple(results));
  return module;
}

TEST(RandomReducedProducts, NeverStoreTheirSums) {
  ForEachSeed(8, [](uint64_t seed) {
    const bool near_miss = seed % 4 == 0;
    const std::string program = hlo::ToText(RandomReducedProduct(seed, near_miss));
    ASSERT_OK_AND_ASSIGN(const Plan plan, compiler::Compile({.program = program,
                                                             .options = {.dump = true},
                                                             .target = *TargetNamed("sm_80")}));
    EXPECT_EQ(plan.optimized_hlo.find(" reduced-product(") == std::string::npos, near_miss)
        << program;
    EXPECT_FALSE(!near_miss &&
                 std::regex_search(plan.optimized_hlo, std::regex(R"(,\d+\] iota\()")))
        << "an iota of several axes is stored:\n"
        << plan.optimized_hlo;
  });
}

TEST(RandomReducedProducts, AgreeWithUnfusedCode) {
  backends::Device* device = TestDevice(TestDeviceName());
  ASSERT_NE(device, nullptr);
  ForEachSeed(3, [&](uint64_t seed) {
    const hlo::Module module = RandomReducedProduct(seed, false);
    const std::string text = hlo::ToText(module);
    const std::vector<Literal> arguments = RandomArguments(module, seed);
    ASSERT_OK_AND_ASSIGN(const auto expected,
                         RunCompiled(*device, text, arguments, {.fusion = false}));
    ASSERT_OK_AND_ASSIGN(const auto actual, RunCompiled(*device, text, arguments, {}));
    EXPECT_TRUE(LiteralsMatch(actual, expected, Tolerance::kSum)) << text;
  });
}

}  // namespace
}  // namespace tensord::random_programs
