#include <absl/strings/substitute.h>
#include <gmock/gmock.h>

#include <cmath>
#include <set>

#include "tests/compiler/expanders/expansion.h"

namespace tensord::compiler {
namespace {

TEST(ExpandRngBitGenerator, IsBitExact) {
  const std::pair<const char*, int> generators[] = {
      {"rng_three_fry", 2}, {"rng_philox", 2}, {"rng_philox", 3}, {"rng_default", 3}};
  for (const auto& [algorithm, words] : generators) {
    for (const char* shape : {"u32[]", "u32[0]", "u32[3,4,2]", "u32[3,5,1]", "u64[]", "s64[3,3]",
                              "u8[7]", "s16[2,3]", "f32[5]"}) {
      const Expansion bits(absl::Substitute(R"(ENTRY e {
        state = u64[$0] parameter(0)  about_to_carry = u64[$0] not(state)
        ROOT r = (u64[$0], $1) rng-bit-generator(about_to_carry), algorithm=$2 })",
                                            words, shape, algorithm));
      EXPECT_TRUE(bits.KeepsResults(
          [](int64_t, int64_t i) { return i == 1 ? 1.0 : 1e17 / static_cast<double>(i + 3); }));
    }
  }
}

std::vector<double> Draws(const std::string& type, const std::string& distribution, int a, int b) {
  const Expansion rng(absl::Substitute(R"(ENTRY e {
    a = $0[] constant($2)  b = $0[] constant($3)
    ROOT r = $0[40,50] rng(a, b), distribution=$1 })",
                                       type, distribution, a, b));
  return Numbers(rng.Run(Fractions()).at(0));
}

void ExpectMoments(const std::vector<double>& draws, double mean, double deviation) {
  double sum = 0;
  double squares = 0;
  for (const double draw : draws) {
    sum += draw;
    squares += (draw - mean) * (draw - mean);
  }
  const auto count = static_cast<double>(draws.size());
  EXPECT_NEAR(sum / count, mean, 0.1 * deviation);
  EXPECT_NEAR(std::sqrt(squares / count), deviation, 0.1 * deviation);
}

TEST(ExpandRng, DrawsFromTheDistribution) {
  for (const char* type : {"bf16", "f32", "f64"}) {
    const std::vector<double> uniform = Draws(type, "rng_uniform", -2, 10);
    EXPECT_THAT(uniform, testing::Each(testing::AllOf(testing::Ge(-2), testing::Lt(10))));
    ExpectMoments(uniform, 4, std::sqrt(12));
    ExpectMoments(Draws(type, "rng_normal", 5, 3), 5, 3);
  }
  const std::vector<double> integers = Draws("s8", "rng_uniform", -2, 3);
  EXPECT_THAT(std::set(integers.begin(), integers.end()), testing::ElementsAre(-2, -1, 0, 1, 2));
}

TEST(ExpandRng, DrawsAnewInEachInstructionTripAndElement) {
  const Expansion rng(R"(
    draw { a = f64[] parameter(0)  b = f64[] constant(9)
           ROOT r = f64[] rng(a, b), distribution=rng_uniform }
    more { s = (s32[], f64[4]) parameter(0)  i = s32[] get-tuple-element(s), index=0
           n = s32[] constant(4)  ROOT r = pred[] compare(i, n), direction=LT }
    fill { s = (s32[], f64[4]) parameter(0)
           i = s32[] get-tuple-element(s), index=0  x = f64[4] get-tuple-element(s), index=1
           one = s32[] constant(1)  next = s32[] add(i, one)  zero = f64[] constant(0)
           v = f64[] conditional(i, zero, zero), branch_computations={draw, draw}
           u = f64[1] reshape(v)  y = f64[4] dynamic-update-slice(x, u, i)
           ROOT r = (s32[], f64[4]) tuple(next, y) }
    ENTRY e { i = s32[] constant(0)  zero = f64[] constant(0)  nine = f64[] constant(9)
              zeros = f64[4] broadcast(zero), dimensions={}
              s = (s32[], f64[4]) tuple(i, zeros)
              v = (s32[], f64[4]) while(s), condition=more, body=fill
              w = (s32[], f64[4]) while(s), condition=more, body=fill
              a = f64[4] get-tuple-element(v), index=1  b = f64[4] get-tuple-element(w), index=1
              c = f64[4] rng(zero, nine), distribution=rng_uniform
              d = f64[4] rng(zero, nine), distribution=rng_uniform
              m = f64[4] map(zeros), dimensions={0}, to_apply=draw
              ROOT r = f64[20] concatenate(a, b, c, d, m), dimensions={0} })");
  const std::vector<double> draws = Numbers(rng.Run(Fractions()).at(0));
  EXPECT_EQ(std::set(draws.begin(), draws.end()).size(), 20);
}

}  // namespace
}  // namespace tensord::compiler
