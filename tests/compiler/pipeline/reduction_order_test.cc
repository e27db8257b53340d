// Reductions whose result shows the order in which they took their elements.
#include <absl/strings/str_cat.h>
#include <absl/strings/substitute.h>

#include <cmath>
#include <random>

#include "hlo/ir/scalar.h"
#include "tests/compiler/pipeline/helpers.h"

namespace tensord {
namespace {

using testing::HasSubstr;
using testing::Not;

// As JAX writes argmax, with GT, and argmin, with LT.
constexpr char kPick[] = R"(
  pick {
    a = f32[] parameter(0)  i = s32[] parameter(1)  b = f32[] parameter(2)  j = s32[] parameter(3)
    better = pred[] compare(a, b), direction=$0  is_nan = pred[] compare(a, a), direction=NE
    left = pred[] or(better, is_nan)  value = f32[] select(left, a, b)
    tie = pred[] compare(a, b), direction=EQ  before = pred[] compare(i, j), direction=LT
    first = pred[] and(tie, before)  left_index = pred[] or(left, first)
    index = s32[] select(left_index, i, j)  ROOT r = (f32[], s32[]) tuple(value, index)
  })";

std::string ArgExtreme(const std::string& direction, const std::string& dims, int axis,
                       const std::string& kept) {
  return Entry(absl::Substitute(R"(
    x = f32[$0] parameter(0)  i = s32[$0] iota(), iota_dimension=$1
    worst = f32[] constant($3)  zero = s32[] constant(0)
    best = (f32[$2], s32[$2]) reduce(x, i, worst, zero), dimensions={$1}, to_apply=pick
    ROOT r = s32[$2] get-tuple-element(best), index=1)",
                                dims, axis, kept, direction == "LT" ? "inf" : "-inf"),
               absl::Substitute(kPick, direction));
}

// The last element that is not zero: any grouping gives it, but only one order.
constexpr char kLast[] = R"(
  last { a = f32[] parameter(0)  b = f32[] parameter(1)  zero = f32[] constant(0)
         none = pred[] compare(b, zero), direction=EQ  ROOT r = f32[] select(none, a, b) })";

TEST(ReductionOrder, ArgmaxStillSharesItsRows) {
  const auto dump = [](const std::string& program) {
    return PlanOf(program, {.dump = true}).optimized_hlo;
  };
  EXPECT_THAT(dump(ArgExtreme("GT", "4,100", 1, "4")), HasSubstr("first_extreme"));
  EXPECT_THAT(dump(ArgExtreme("LT", "4,100", 1, "4")), HasSubstr("first_extreme"));
  // This one keeps the left of two equal values, whatever their positions.
  EXPECT_THAT(dump(ArgExtreme("GE", "4,100", 1, "4")), Not(HasSubstr("first_extreme")));
}

class OrderedReductions : public OnEachDevice {
 protected:
  // The argument is small whole numbers, so there are ties, and this share of it is `special`.
  void ExpectInOrder(const std::string& program, double special, double share) const {
    const hlo::Module module = ParseOrFail(program);
    Literal x = *Literal::Zeros(module.entry->parameters[0]->shape);
    std::mt19937_64 random(1);
    for (int64_t i = 0; i < x.shape().element_count(); ++i) {
      const bool is_special = static_cast<double>(random() % 10000) < share * 10000;
      hlo::Scalar::FromReal(ElementType::kF32,
                            is_special ? special : static_cast<double>(random() % 50))
          .Store(x.mutable_bytes().data(), i);
    }
    for (const int level : {0, 2}) {
      ASSERT_OK_AND_ASSIGN(const auto actual,
                           RunCompiled(device(), program, {x}, {.optimization_level = level}));
      EXPECT_TRUE(LiteralsMatch(actual, InterpretOrFail(module, {x}))) << program;
    }
  }
};

TEST_P(OrderedReductions, ArgmaxAndArgminFindTheFirstNan) {
  for (const char* direction : {"GT", "LT", "GE"}) {
    ExpectInOrder(ArgExtreme(direction, "8", 0, ""), NAN, 0.5);
    ExpectInOrder(ArgExtreme(direction, "9,333", 1, "9"), NAN, 0.01);
    ExpectInOrder(ArgExtreme(direction, "60001", 0, ""), NAN, 0.001);
    ExpectInOrder(ArgExtreme(direction, "1000,70", 0, "70"), NAN, 0.002);
  }
}

TEST_P(OrderedReductions, AnyCombinerGetsItsElementsInOrder) {
  for (const char* reduction : {
           "x = f32[5,300] parameter(0)  ROOT r = f32[5] reduce(x, z), dimensions={1}",
           "x = f32[70001] parameter(0)  ROOT r = f32[] reduce(x, z), dimensions={0}",
           "x = f32[1100,64] parameter(0)  ROOT r = f32[64] reduce(x, z), dimensions={0}",
           R"(x = f32[30,40] parameter(0)  t = f32[40,30] transpose(x), dimensions={1,0}
              ROOT r = f32[] reduce(t, z), dimensions={0,1})",
           R"(x = f32[2,90] parameter(0)
              ROOT r = f32[2,2] reduce-window(x, z), window={size=1x45 stride=1x45})",
           R"(x = f32[300] parameter(0)
              ROOT r = f32[300] reduce-window(x, z), window={size=300 pad=299_0})",
           R"(x = f32[300] parameter(0)
              ROOT r = f32[300] reduce-window(x, z), window={size=300 pad=0_299})",
       }) {
    ExpectInOrder(
        Entry(absl::StrCat("z = f32[] constant(0) ", reduction, ", to_apply=last"), kLast), 0, 0.7);
  }
}

TD_ON_EACH_DEVICE(OrderedReductions);

}  // namespace
}  // namespace tensord
