#include <absl/strings/substitute.h>

#include "tests/compiler/pipeline/helpers.h"

namespace tensord {
namespace {

// A loop over (i, x, y) whose body defines nx and ny. It counts from 0 in steps of 2.
std::string LoopProgram(const std::string& body, const std::string& limit = "5",
                        const std::string& counter = "s32") {
  return Entry(absl::Substitute(R"(
    a = f32[40,64] parameter(0)  b = f32[40,64] parameter(1)  zero = $0[] constant(0)
    t = ($0[], f32[40,64], f32[40,64]) tuple(zero, a, b)
    ROOT w = ($0[], f32[40,64], f32[40,64]) while(t), condition=more, body=step)",
                                counter),
               absl::Substitute(R"(
    more {
      s = ($0[], f32[40,64], f32[40,64]) parameter(0)  i = $0[] get-tuple-element(s), index=0
      n = $0[] constant($1)  ROOT r = pred[] compare(i, n), direction=LT
    }
    step {
      s = ($0[], f32[40,64], f32[40,64]) parameter(0)  i = $0[] get-tuple-element(s), index=0
      x = f32[40,64] get-tuple-element(s), index=1  y = f32[40,64] get-tuple-element(s), index=2
      two = $0[] constant(2)  ni = $0[] add(i, two)
      $2
      ROOT r = ($0[], f32[40,64], f32[40,64]) tuple(ni, nx, ny)
    })",
                                counter, limit, body));
}

constexpr char kSwap[] = "nx = f32[40,64] copy(y)  ny = f32[40,64] copy(x)";
constexpr char kMirror[] =
    "f = f32[40,64] reverse(x), dimensions={0}  nx = f32[40,64] add(f, y)  ny = f32[40,64] copy(y)";
constexpr char kLeapfrog[] =
    "f = f32[40,64] reverse(x), dimensions={0}  nx = f32[40,64] subtract(f, y)  ny = f32[40,64] "
    "copy(x)";
constexpr char kUpdateRow[] = R"(
  z = s32[] constant(0)  row = f32[1,64] dynamic-slice(x, i, z), dynamic_slice_sizes={1,64}
  u = f32[1,64] negate(row)  nx = f32[40,64] dynamic-update-slice(x, u, ni, z)
  ny = f32[40,64] copy(y))";
constexpr char kInvariant[] =
    "e = f32[40,64] exponential(y)  nx = f32[40,64] add(x, e)  ny = f32[40,64] copy(y)";

WhileStep OnlyLoop(const std::string& program) {
  return StepsOf<WhileStep>(PlanOf(program).steps).at(0);
}

TEST(LoopPlans, CountsTripsUnlessTheCounterCouldWrap) {
  EXPECT_EQ(OnlyLoop(LoopProgram(kInvariant, "5")).trip_count, 3);
  EXPECT_EQ(OnlyLoop(LoopProgram(kInvariant, "-5")).trip_count, 0);
  EXPECT_EQ(OnlyLoop(LoopProgram(kInvariant, "126", "s8")).trip_count, 63);
  EXPECT_EQ(OnlyLoop(LoopProgram(kInvariant, "127", "s8")).trip_count, std::nullopt);
}

TEST(LoopPlans, BodiesCopyNoArray) {
  for (const char* body : {kSwap, kMirror, kLeapfrog, kUpdateRow, kInvariant}) {
    for (const CopyStep& copy : StepsOf<CopyStep>(OnlyLoop(LoopProgram(body, "12")).body)) {
      EXPECT_EQ(copy.source.size, sizeof(int32_t)) << body;  // At most the counter.
    }
  }
}

TEST(LoopPlans, InvariantWorkRunsOnce) {
  EXPECT_EQ(PlanOf(LoopProgram(kInvariant, "20")).statistics.flops, 40 * 64 * (1 + 10) + 10);
}

constexpr char kRecurrent[] = R"(
  d = f32[40,40] dot(x, y), lhs_contracting_dims={1}, rhs_contracting_dims={1}
  t = f32[40,40] tanh(d)  v = f32[] constant(1)  nx = f32[40,64] pad(t, v), padding=0_0x0_24
  ny = f32[40,64] copy(y))";

TEST(LoopPlans, ACpuPacksFixedWeightsAheadOfTheLoop) {
  const auto calls = [](const Edits& edits) {
    return StepsOf<GemmStep>(OnlyLoop(LoopProgram(absl::StrReplaceAll(kRecurrent, edits))).body)
        .size();
  };
  EXPECT_EQ(calls({}), 0);
  EXPECT_GT(calls({{"copy(y)", "negate(y)"}}), 0);
}

class Loops : public OnEachDevice {};

TEST_P(Loops, GiveTheInterpretersResults) {
  for (const char* body : {kSwap, kMirror, kLeapfrog, kUpdateRow, kInvariant, kRecurrent}) {
    for (const char* limit : {"0", "8", "9"}) ExpectRight(LoopProgram(body, limit));
    ExpectRight(LoopProgram(body), Tolerance::kSum, {.donated_parameters = {0, 1}});
  }
}

// More passes than a CPU makes between two looks at the clock, with and without a known count.
TEST_P(Loops, OfAFewNumbersMakeEveryPass) {
  for (const char* limit : {"constant(20001)", "get-tuple-element(s), index=2"}) {
    const std::string program = Entry(R"(
      zero = s32[] constant(0)  n = s32[] parameter(0)  t = (s32[], s32[], s32[]) tuple(zero, zero, n)
      w = (s32[], s32[], s32[]) while(t), condition=more, body=step
      ROOT r = s32[] get-tuple-element(w), index=1)",
                                      absl::Substitute(R"(
      more { s = (s32[], s32[], s32[]) parameter(0)  i = s32[] get-tuple-element(s), index=0
             n = s32[] $0  ROOT r = pred[] compare(i, n), direction=LT }
      step { s = (s32[], s32[], s32[]) parameter(0)  i = s32[] get-tuple-element(s), index=0
             a = s32[] get-tuple-element(s), index=1  n = s32[] get-tuple-element(s), index=2
             one = s32[] constant(1)  ni = s32[] add(i, one)  na = s32[] add(a, i)
             ROOT r = (s32[], s32[], s32[]) tuple(ni, na, n) })",
                                                       limit));
    ASSERT_OK_AND_ASSIGN(const auto sum,
                         RunCompiled(device(), program, {ParseLiteral("s32[] 20001")}));
    EXPECT_TRUE(LiteralsMatch(sum[0], ParseLiteral("s32[] 200010000")));
  }
}

// Follows Collatz's sequence, and notes each number's successor in an array.
constexpr char kCollatz[] = R"(
  halve { x = s32[] parameter(0)  two = s32[] constant(2)  ROOT r = s32[] divide(x, two) }
  triple { x = s32[] parameter(0)  one = s32[] constant(1)  three = s32[] constant(3)
           t = s32[] multiply(x, three)  ROOT r = s32[] add(t, one) }
  more { s = (s32[], s32[200]) parameter(0)  x = s32[] get-tuple-element(s), index=0
         one = s32[] constant(1)  ROOT r = pred[] compare(x, one), direction=GT }
  step { s = (s32[], s32[200]) parameter(0)  x = s32[] get-tuple-element(s), index=0
         seen = s32[200] get-tuple-element(s), index=1  one = s32[] constant(1)
         odd = s32[] and(x, one)
         nx = s32[] conditional(odd, x, x), branch_computations={halve, triple}
         u = s32[1] reshape(nx)  ns = s32[200] dynamic-update-slice(seen, u, x)
         ROOT r = (s32[], s32[200]) tuple(nx, ns) }
  ENTRY e { seen = s32[200] parameter(0)  x = s32[] constant($0)
            t = (s32[], s32[200]) tuple(x, seen)
            ROOT w = (s32[], s32[200]) while(t), condition=more, body=step })";

TEST_P(Loops, OfAFewNumbersMayBranchAndUpdateAnArray) {
  for (const int start : {1, 2, 27}) {
    ExpectRight(absl::Substitute(kCollatz, start), Tolerance::kExact);
  }
}

// Halves x until a pass changes it little. `old` is there only for the condition.
const std::string kUntilSettled = Entry(R"(
    x = f32[64,64] parameter(0)  far = f32[64,64] exponential(x)  s = tuple(x, far)
    w = (f32[64,64], f32[64,64]) while(s), condition=moved, body=halve  r = copy(w#0))",
                                        R"(
    moved { s = (f32[64,64], f32[64,64]) parameter(0)  change = subtract(s#0, s#1)  size = abs(change)
            zero = f32[] constant(0)  most = f32[] reduce(size, zero), dimensions={0,1}, to_apply=max
            small = f32[] constant(0.001)  r = compare(most, small), direction=GT }
    halve { s = (f32[64,64], f32[64,64]) parameter(0)  two = f32[] constant(2)
            twos = f32[64,64] broadcast(two), dimensions={}  x = divide(s#0, twos)  r = tuple(x, s#0) })");

TEST_P(Loops, WhoseConditionReducesKeepNoStateForIt) {
  ExpectRight(kUntilSettled, Tolerance::kExact);
  const WhileStep loop = OnlyLoop(kUntilSettled);
  EXPECT_LT(PlanOf(kUntilSettled).scratch_bytes, 2 * 64 * 64 * 4);
  EXPECT_TRUE(StepsOf<KernelStep>(loop.condition).empty());
}

// On a GPU this takes many times the budget of one graph, so the walker has to go on from stops at
// every depth. The state is (number, steps), and the steps also depend on the order of all passes.
TEST_P(Loops, ThatDependOnDataGoOnFromAnyDepth) {
  constexpr char kCallees[] = R"(
    halve { n = s32[] parameter(0)  two = s32[] constant(2)  r = divide(n, two) }
    triple { n = s32[] parameter(0)  one = s32[] constant(1)  three = s32[] constant(3)
             m = multiply(n, three)  r = add(m, one) }
    above_one { s = (s32[], s32[]) parameter(0)  one = s32[] constant(1)
                r = compare(s#0, one), direction=GT }
    collatz { s = (s32[], s32[]) parameter(0)  one = s32[] constant(1)  odd = and(s#0, one)
              n = s32[] conditional(odd, s#0, s#0), branch_computations={halve, triple}
              steps = add(s#1, one)  r = tuple(n, steps) }
    walk { s = (s32[], s32[]) parameter(0)  w = (s32[], s32[]) while(s), condition=above_one, body=collatz
           r = xor(w#1, s#0) }
    skip { s = (s32[], s32[]) parameter(0)  r = not(s#1) }
    below_limit { s = (s32[], s32[]) parameter(0)  limit = s32[] constant(600)
                  r = compare(s#0, limit), direction=LT }
    next_number { s = (s32[], s32[]) parameter(0)  one = s32[] constant(1)  three = s32[] constant(3)
                  first = (s32[], s32[]) while(s), condition=above_one, body=collatz  t = tuple(s#0, first#1)
                  which = remainder(first#1, three)
                  steps = s32[] conditional(which, t, t), branch_computations={skip, walk}
                  n = add(s#0, one)  r = tuple(n, steps) })";
  ExpectRight(Entry(R"(x = s32[] parameter(0)  one = s32[] constant(1)  s = tuple(one, x)
                       w = (s32[], s32[]) while(s), condition=below_limit, body=next_number)",
                    kCallees),
              Tolerance::kExact);
}

TEST(LoopPlans, ACpuRunsOnlyShortPassesInOneKernel) {
  EXPECT_EQ(OnlyLoop(absl::Substitute(kCollatz, 27)).body.size(), 1);
  EXPECT_GT(OnlyLoop(LoopProgram(kRecurrent)).body.size(), 1);
}

TD_ON_EACH_DEVICE(Loops);

}  // namespace
}  // namespace tensord
