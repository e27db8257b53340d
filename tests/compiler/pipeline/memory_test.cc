// What keeps a program's scratch memory small.
#include <absl/strings/str_cat.h>
#include <absl/strings/substitute.h>

#include "tests/compiler/pipeline/helpers.h"

namespace tensord {
namespace {

constexpr int64_t kSquareBytes = int64_t{512} * 512 * 4;

constexpr char kOneHot[] = R"(
  i = s32[3,4,1] parameter(0)  u = f32[3,4] parameter(1)
  zero = f32[] constant(0)  z = f32[4,50,3] broadcast(zero), dimensions={}
  s = f32[4,50,3] scatter(z, i, u), update_window_dims={}, inserted_window_dims={1},
    input_batching_dims={0,2}, scatter_indices_batching_dims={1,0},
    scatter_dims_to_operand_dims={1}, index_vector_dim=2, to_apply=sum
  ROOT r = f32[4,3] reduce(s, zero), dimensions={1}, to_apply=sum)";

const Edits kTwoHot = {{"s32[3,4,1]", "s32[3,4,2]"},
                       {"u = f32[3,4]", "u = f32[3,4,2]"},
                       {"index_vector_dim=2", "index_vector_dim=3"}};
const Edits kIntoAnArray = {{"broadcast(zero), dimensions={}", "parameter(2)"}};

TEST(Scratch, OneUpdateInEachRowOfZerosIsNeverStored) {
  constexpr int64_t kBytes = int64_t{4} * 50 * 3 * 4;
  EXPECT_LT(PlanOf(Edited(kOneHot)).scratch_bytes, kBytes);
  EXPECT_GE(PlanOf(Edited(kOneHot, kTwoHot)).scratch_bytes, kBytes);
  EXPECT_GE(PlanOf(Edited(kOneHot, kIntoAnArray)).scratch_bytes, kBytes);
}

// As a backward pass has them: the small products of the weights' gradients come last.
constexpr char kLateReaders[] = R"(
  a = f32[512,512] parameter(0)  v = f32[512,8] parameter(1)
  x = f32[512,512] dot(a, a), lhs_contracting_dims={1}, rhs_contracting_dims={0}
  y = f32[512,512] dot(x, a), lhs_contracting_dims={1}, rhs_contracting_dims={0}
  z = f32[512,512] dot(y, a), lhs_contracting_dims={1}, rhs_contracting_dims={0}
  gz = f32[512,8] dot(z, v), lhs_contracting_dims={1}, rhs_contracting_dims={0}
  gy = f32[512,8] dot(y, v), lhs_contracting_dims={1}, rhs_contracting_dims={0}
  gx = f32[512,8] dot(x, v), lhs_contracting_dims={1}, rhs_contracting_dims={0}
  ROOT t = (f32[512,8], f32[512,8], f32[512,8]) tuple(gz, gy, gx))";

TEST(Scratch, AStepThatFreesAnArrayRunsEarly) {
  EXPECT_EQ(PlanOf(Edited(kLateReaders)).scratch_bytes, 2 * kSquareBytes);
  EXPECT_EQ(PlanOf(Edited(kLateReaders), {.optimization_level = 0}).scratch_bytes,
            3 * kSquareBytes);
}

constexpr char kNeededTwice[] = R"(
  x = f32[512,512] parameter(0)  w = f32[512,512] parameter(1)  e = f32[512,512] exponential(x)
  zero = f32[] constant(0)  s = f32[512] reduce(e, zero), dimensions={1}, to_apply=sum
  sb = f32[512,512] broadcast(s), dimensions={1}  ROOT r = f32[512,512] add(e, sb))";

TEST(Scratch, AGpuComputesAValueAgainUnlessThatReadsMore) {
  const Edits kept = {
      {"ROOT r = f32[512,512] add(e, sb)",
       "t = f32[512,512] transpose(e), dimensions={1,0}  ROOT r = f32[512,512] add(t, sb)"}};
  Edits of_two = kept;
  of_two.emplace_back("e = f32[512,512] exponential(x)",
                      "y = f32[512,512] add(x, w)  e = f32[512,512] exponential(y)");
  EXPECT_LT(GpuPlanOf(Edited(kNeededTwice, kept)).scratch_bytes, kSquareBytes);
  EXPECT_GE(GpuPlanOf(Edited(kNeededTwice, of_two)).scratch_bytes, kSquareBytes);
}

// Products cannot overwrite their operands, so each needs other memory than the one before.
constexpr char kFourProducts[] = R"(
  x = f32[512,512] parameter(0)  w = f32[512,512] parameter(1)
  a = f32[512,512] dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}
  b = f32[512,512] dot(a, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}
  c = f32[512,512] dot(b, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}
  ROOT d = f32[512,512] dot(c, w), lhs_contracting_dims={1}, rhs_contracting_dims={0})";
// The barrier makes it store y, which can take the place of x until the result takes its place.
constexpr char kScaledByItsRow[] = R"(
  x = f32[512,512] parameter(0)  y = f32[512,512] tanh(x)  row = f32[1,512] slice(y), slice={[0:1], [0:512]}
  k = (f32[512,512], f32[1,512]) tuple(y, row)  both = (f32[512,512], f32[1,512]) opt-barrier(k)
  z = f32[512,512] get-tuple-element(both), index=0  v = f32[1,512] get-tuple-element(both), index=1
  s = f32[512,512] broadcast(v), dimensions={0,1}  ROOT r = f32[512,512] multiply(z, s))";

TEST(Scratch, AnOptimiserTakesOnePassOverItsState) {
  const std::string program = Edited(R"(
    p = T parameter(0)  m = T parameter(1)  s = T parameter(2)  g = T parameter(3)
    number = f32[] constant(0.9)  decay = T broadcast(number), dimensions={}
    old_m = T multiply(m, decay)  new_m = T add(old_m, g)
    old_s = T multiply(s, decay)  square = T multiply(g, g)  new_s = T add(old_s, square)
    size = T sqrt(new_s)  step = T divide(new_m, size)  new_p = T subtract(p, step)
    ROOT r = (T, T, T) tuple(new_p, new_m, new_s))",
                                     {{"ROOT", "ROOT"}, {"T", "f32[2048,2048]"}});
  for (const Target& target : {FixedCpu(), *TargetNamed("sm_90")}) {
    const Plan plan = PlanOf(program, {.donated_parameters = {0, 1, 2}}, target);
    EXPECT_EQ(plan.steps.size(), 1);
    EXPECT_EQ(plan.scratch_bytes, 0);
  }
}

TEST(Scratch, ADonatedBufferHoldsIntermediates) {
  const CompileOptions donating = {.donated_parameters = {0}};
  EXPECT_EQ(PlanOf(Entry(kFourProducts), donating).scratch_bytes, kSquareBytes);
  EXPECT_LT(PlanOf(Entry(kScaledByItsRow), donating).scratch_bytes, kSquareBytes);
}

// A chain of layers, and then a pass back over them that needs each layer's result. With barriers
// it computes them again, eight at a time, as jax.checkpoint asks.
std::string ThereAndBack(bool checkpointed) {
  constexpr int kLayers = 64;
  std::string text = "x0 = f32[256,256] parameter(0)  w = f32[256,256] parameter(1)\n";
  const auto product = [&](const std::string& name, const std::string& a, const std::string& b) {
    absl::StrAppend(&text, name, " = f32[256,256] dot(", a, ", ", b,
                    "), lhs_contracting_dims={1}, rhs_contracting_dims={0}\n");
    return name;
  };
  const auto named = [](const char* stem, int number) { return absl::StrCat(stem, number); };
  for (int i = 0; i < kLayers; ++i) product(named("x", i + 1), named("x", i), "w");
  std::string back = named("x", kLayers);
  for (int first = kLayers - 8; first >= 0; first -= 8) {
    absl::SubstituteAndAppend(&text, R"(
      t$0 = (f32[256,256], f32[256,256]) tuple(x$0, $1)  k$0 = (f32[256,256], f32[256,256]) $2(t$0)
      y$0 = f32[256,256] get-tuple-element(k$0), index=0
      g$0 = f32[256,256] get-tuple-element(k$0), index=1 )",
                              first, back, checkpointed ? "opt-barrier" : "copy");
    for (int i = first; i < first + 7; ++i) product(named("y", i + 1), named("y", i), "w");
    back = named("g", first);
    for (int i = first + 7; i >= first; --i) back = product(named("b", i), back, named("y", i));
  }
  return Entry(text);
}

TEST(Scratch, WorkBehindABarrierIsNeitherMergedNorDoneEarly) {
  constexpr int64_t kLayerBytes = 256 * 256 * 4;
  for (const Target& target : {FixedCpu(), *TargetNamed("sm_90")}) {
    EXPECT_GE(PlanOf(ThereAndBack(false), {}, target).scratch_bytes, 60 * kLayerBytes);
    EXPECT_LE(PlanOf(ThereAndBack(true), {}, target).scratch_bytes, 17 * kLayerBytes);
  }
}

TEST(Scratch, StepsThatFreeAnArrayOnlyTogetherRunEarly) {
  // Each late reader first needs a copy, as large as the array that it frees.
  const Edits flipped = {{"gz = f32[512,8] dot(z,",
                          "fz = f32[512,512] reverse(z), dimensions={1}  gz = f32[512,8] dot(fz,"},
                         {"gy = f32[512,8] dot(y,",
                          "fy = f32[512,512] reverse(y), dimensions={1}  gy = f32[512,8] dot(fy,"},
                         {"gx = f32[512,8] dot(x,",
                          "fx = f32[512,512] reverse(x), dimensions={1}  gx = f32[512,8] dot(fx,"}};
  EXPECT_EQ(PlanOf(Edited(kLateReaders, flipped)).scratch_bytes, 3 * kSquareBytes);
}

class Memory : public OnEachDevice {};

TEST_P(Memory, OneHotsAndNearMissesGiveTheInterpretersResults) {
  for (const Edits& edits : {Edits(), kTwoHot, kIntoAnArray}) ExpectRight(Edited(kOneHot, edits));
}

TEST_P(Memory, IntermediatesInADonatedBufferLeaveTheResultRight) {
  for (const char* body : {kFourProducts, kScaledByItsRow}) {
    ExpectRight(Edited(body, {{"512", "160"}}), Tolerance::kSum, {.donated_parameters = {0}});
  }
}

TD_ON_EACH_DEVICE(Memory);

}  // namespace
}  // namespace tensord
