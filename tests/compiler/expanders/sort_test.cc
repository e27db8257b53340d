#include <absl/strings/substitute.h>
#include <gmock/gmock.h>

#include <limits>

#include "tests/compiler/expanders/expansion.h"

namespace tensord::compiler {
namespace {

using hlo::Opcode;

// Sorts (keys, others, positions). The comparator sees a and b of the keys, c and d of the others.
std::string SortProgram(const std::string& type, const std::string& comparator,
                        const std::string& dims = "3,21", int axis = 1) {
  return absl::Substitute(R"(
    less { a = $0[] parameter(0)  b = $0[] parameter(1)
           c = s8[] parameter(2)  d = s8[] parameter(3)
           i = s32[] parameter(4) j = s32[] parameter(5)
           $1 }
    ENTRY e { keys = $0[$2] parameter(0)
              others = s8[$2] parameter(1)
              positions = s32[$2] iota(), iota_dimension=$3
              ROOT r = ($0[$2], s8[$2], s32[$2]) sort(keys, others, positions), dimensions={$3},
                       is_stable=true, to_apply=less })",
                          type, comparator, dims, axis);
}

std::complex<double> WithSpecialValues(int64_t argument, int64_t position) {
  constexpr double kInf = std::numeric_limits<double>::infinity();
  constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
  constexpr double kValues[] = {0.0, kNan, -0.0, kInf, -kNan, -kInf};
  return position % 2 == 0 ? kValues[position / 2 % 6] : Integers(3)(argument, position);
}

void ExpectSortedByKeys(const std::string& program, const Filler& filler) {
  const Expansion sort(program);
  EXPECT_TRUE(sort.Uses(Opcode::kSortKeys) && !sort.Uses(Opcode::kWhile)) << program;
  EXPECT_TRUE(sort.KeepsResults(filler));
}

void ExpectSortedByNetwork(const std::string& program) {
  const Expansion sort(program);
  EXPECT_FALSE(sort.Uses(Opcode::kSortKeys)) << program;
  EXPECT_TRUE(sort.KeepsResults(Integers(4)));
}

TEST(ExpandSorts, TakesKeysOfEveryRealType) {
  for (const ElementType type : AllElementTypes()) {
    if (IsComplex(type)) continue;
    const Filler filler = [type](int64_t argument, int64_t position) {
      const double x = Integers(5)(argument, position).real();
      if (type == ElementType::kF8E8M0FNU) return std::exp2(x);
      return BitWidth(type) == 64 && position % 3 == 0 ? x * 1e12 : x;
    };
    ExpectSortedByKeys(
        SortProgram(std::string(Name(type)), "ROOT r = pred[] compare(a, b), direction=LT"),
        filler);
  }
}

TEST(ExpandSorts, TakesEitherDirectionAlongAnyAxis) {
  for (const char* compare :
       {"(a, b), direction=GT", "(b, a), direction=LT", "(b, a), direction=GT"}) {
    for (const int axis : {0, 1, 2}) {
      ExpectSortedByKeys(
          SortProgram("f32", absl::StrCat("ROOT r = pred[] compare", compare), "5,4,3", axis),
          Integers(2));
    }
  }
}

TEST(ExpandSorts, KeepsTheTotalOrderOfFloats) {
  for (const char* type : {"f16", "bf16", "f32", "f64", "f8e5m2"}) {
    ExpectSortedByKeys(
        SortProgram(type, "ROOT r = pred[] compare(a, b), direction=LT, type=TOTALORDER"),
        WithSpecialValues);
  }
}

TEST(ExpandSorts, TiesTheZerosInThePartialOrder) {
  ExpectSortedByKeys(SortProgram("f32", "ROOT r = pred[] compare(a, b), direction=LT"),
                     [](int64_t, int64_t position) { return position % 3 == 0 ? -0.0 : 0.0; });
}

TEST(ExpandSorts, SeesThroughFunctionsOfTheKeys) {
  ExpectSortedByKeys(SortProgram("f32", R"(
    zero = f32[] constant(0)  other_zero = f32[] constant(0)
    za = pred[] compare(a, zero), direction=EQ        fa = f32[] select(za, zero, a)
    zb = pred[] compare(b, other_zero), direction=EQ  fb = f32[] select(zb, zero, b)
    ROOT r = pred[] compare(fa, fb), direction=LT, type=TOTALORDER)"),
                     WithSpecialValues);
  ExpectSortedByKeys(SortProgram("f32", R"(
    x = s32[] bitcast-convert(a)  y = s32[] bitcast-convert(b)
    ROOT r = pred[] compare(x, y), direction=LT)"),
                     Integers(9));
  ExpectSortedByKeys(SortProgram("s8", R"(
    x = s8[] multiply(a, c)  y = s8[] multiply(b, d)
    ROOT r = pred[] compare(x, y), direction=LT)"),
                     Integers(3));
  ExpectSortedByKeys(SortProgram("c64", R"(
    x = f32[] imag(a)  y = f32[] imag(b)
    ROOT r = pred[] compare(x, y), direction=LT)"),
                     Integers(3));
}

TEST(ExpandSorts, ALoneOperandOfAWordOrHalfIsNotGathered) {
  const auto sort_of = [](const char* type, const char* compare) {
    return Expansion(absl::Substitute(R"(
      less { a = $0[] parameter(0)  b = $0[] parameter(1)  ROOT r = pred[] compare(a, b), $1 }
      ENTRY e { x = $0[21,3] parameter(0)
                ROOT r = $0[21,3] sort(x), dimensions={0}, is_stable=true, to_apply=less })",
                                      type, compare));
  };
  for (const auto& [type, gathers] :
       {std::pair("f32", false), {"bf16", false}, {"f64", true}, {"f8e5m2", true}}) {
    const Expansion total = sort_of(type, "direction=GT, type=TOTALORDER");
    EXPECT_EQ(total.Uses(Opcode::kGather), gathers) << type;
    EXPECT_TRUE(total.KeepsResults(WithSpecialValues));
    // The zeros tie, so each must keep its place and its sign.
    EXPECT_TRUE(sort_of(type, "direction=LT").KeepsResults([](int64_t, int64_t position) {
      return position % 7 == 0 ? 1.0 : (position % 4 == 0 ? -0.0 : 0.0);
    }));
  }
}

TEST(ExpandSorts, InvertsAPermutationWithoutSortingIt) {
  const auto ranks = [](int first_axis, int second_axis, const char* direction) {
    return Expansion(absl::Substitute(R"(
      less { a = s32[] parameter(0)  b = s32[] parameter(1)  c = s32[] parameter(2)
             d = s32[] parameter(3)  ROOT r = pred[] compare(a, b), direction=$2 }
      ENTRY e { x = s32[5,21] parameter(0)  i = s32[5,21] iota(), iota_dimension=$0
                s = (s32[5,21], s32[5,21]) sort(x, i), dimensions={$0}, is_stable=true, to_apply=less
                order = s32[5,21] get-tuple-element(s), index=1
                ROOT r = (s32[5,21], s32[5,21]) sort(order, x), dimensions={$1}, is_stable=true,
                         to_apply=less })",
                                      first_axis, second_axis, direction));
  };
  for (const int first : {0, 1}) {
    for (const int second : {0, 1}) {
      for (const char* direction : {"LT", "GT"}) {
        const Expansion sort = ranks(first, second, direction);
        EXPECT_EQ(sort.Uses(Opcode::kScatter), first == second && direction[0] == 'L');
        EXPECT_TRUE(sort.KeepsResults(Integers(9)));
      }
    }
  }
}

constexpr char kTwoKeys[] = R"(
    lt = pred[] compare(a, b), direction=LT  gt = pred[] compare(c, d), direction=GT
    eq = pred[] compare(b, a), direction=EQ  ne = pred[] compare(a, b), direction=NE
)";

TEST(ExpandSorts, TakesLexicographicComparators) {
  for (const char* root :
       {"t = pred[] and(eq, gt)  ROOT r = pred[] or(lt, t)",
        "t = pred[] and(gt, eq)  ROOT r = pred[] or(t, lt)", "ROOT r = pred[] select(eq, gt, lt)",
        "ROOT r = pred[] select(ne, lt, gt)"}) {
    ExpectSortedByKeys(SortProgram("f64", absl::StrCat(kTwoKeys, root)), Integers(2));
  }
}

TEST(ExpandSorts, LeavesNearMissesToTheNetwork) {
  for (const char* comparator : {
           "ROOT r = pred[] compare(a, b), direction=LE",
           "ROOT r = pred[] compare(a, a), direction=LT",
           "ROOT r = pred[] compare(a, d), direction=LT",
           "ROOT r = pred[] compare(b, c), direction=LT",
           "x = s8[] abs(a)  y = s8[] negate(b)  ROOT r = pred[] compare(x, y), direction=LT",
           R"(x = s8[] subtract(a, b)  y = s8[] subtract(b, a)
              ROOT r = pred[] compare(x, y), direction=LT)",
           R"(p = s8[] constant(1)  q = s8[] constant(2)  x = s8[] add(a, p)  y = s8[] add(b, q)
              ROOT r = pred[] compare(x, y), direction=LT)",
           "t = pred[] and(ne, gt)  ROOT r = pred[] or(lt, t)",
           "t = pred[] and(eq, lt)  ROOT r = pred[] or(gt, t)",
           "ROOT r = pred[] select(eq, lt, gt)",
       }) {
    const Expansion sort(SortProgram("s8", absl::StrCat(kTwoKeys, comparator), "11", 0));
    EXPECT_FALSE(sort.Uses(Opcode::kSortKeys)) << comparator;
    // Most of these are no order at all, but no element may be lost.
    EXPECT_THAT(Numbers(sort.Run(Integers(3)).at(2)),
                testing::UnorderedElementsAre(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10));
  }
}

constexpr char kNotAtLeast[] = "ge = pred[] compare(a, b), direction=GE  ROOT r = pred[] not(ge)";

TEST(ExpandSorts, TheNetworkIsStableForAnyLength) {
  for (const char* dims : {"0,2", "1,2", "2,2", "3,2", "7,0", "8,2", "9,3", "37,1"}) {
    ExpectSortedByNetwork(SortProgram("f32", kNotAtLeast, dims, 0));
  }
}

TEST(ExpandSorts, TakesAComparatorThatIsNotElementwise) {
  ExpectSortedByNetwork(SortProgram("f32", R"(
    x = f32[1] reshape(a)  y = f32[1] reshape(b)  lt = pred[1] compare(x, y), direction=LT
    ROOT r = pred[] reshape(lt))",
                                    "2,6"));
}

TEST(ExpandSorts, DoesNotGrowWithTheLength) {
  EXPECT_EQ(Expansion(SortProgram("f32", kNotAtLeast, "2,1000000")).module().InstructionCount(),
            Expansion(SortProgram("f32", kNotAtLeast, "2,10")).module().InstructionCount());
}

TEST(ExpandTopK, AgreesInEveryStrategy) {
  const std::pair<int, int> sizes[] = {{9, 0}, {1, 1},  {9, 1},   {9, 3},
                                       {9, 9}, {30, 7}, {131, 5}, {600, 2}};
  for (const char* type : {"f32", "f64", "bf16", "s8", "u64", "pred"}) {
    for (const auto& [length, k] : sizes) {
      const Expansion topk(absl::Substitute(R"(ENTRY e {
        x = $0[2,$1] parameter(0)
        ROOT r = ($0[2,$2], s32[2,$2]) topk(x), k=$2, largest=$3 })",
                                            type, length, k, length % 3 == 0));
      EXPECT_TRUE(topk.KeepsResults(WithSpecialValues));
      EXPECT_TRUE(topk.KeepsResults(Integers(40)));
    }
  }
}

}  // namespace
}  // namespace tensord::compiler
