// Which patterns go to a vendor library, and the near misses that must not.
#include <absl/strings/str_replace.h>

#include "tests/compiler/pipeline/helpers.h"

namespace tensord {
namespace {

using Edits = std::vector<std::pair<std::string, std::string>>;

constexpr char kAttention[] = R"(
  q = f32[2,32,3,16] parameter(0)  k = f32[2,32,3,16] parameter(1)  v = f32[2,32,3,16] parameter(2)
  d = f32[2,3,32,32] dot(q, k), lhs_batch_dims={0,2}, rhs_batch_dims={0,2},
    lhs_contracting_dims={3}, rhs_contracting_dims={3}
  c = f32[] constant(0.25)  cb = f32[2,3,32,32] broadcast(c), dimensions={}
  scaled = f32[2,3,32,32] multiply(d, cb)
  row = s32[32,32] iota(), iota_dimension=0  column = s32[32,32] iota(), iota_dimension=1
  seen = pred[32,32] compare(row, column), direction=GE
  mask = pred[2,3,32,32] broadcast(seen), dimensions={2,3}
  fill = f32[] constant(-1e30)  fb = f32[2,3,32,32] broadcast(fill), dimensions={}
  x = f32[2,3,32,32] select(mask, scaled, fb)
  low = f32[] constant(-inf)  m = f32[2,3,32] reduce(x, low), dimensions={3}, to_apply=max
  mb = f32[2,3,32,32] broadcast(m), dimensions={0,1,2}
  y = f32[2,3,32,32] subtract(x, mb)  e = f32[2,3,32,32] exponential(y)
  zero = f32[] constant(0)  s = f32[2,3,32] reduce(e, zero), dimensions={3}, to_apply=sum
  sb = f32[2,3,32,32] broadcast(s), dimensions={0,1,2}  p = f32[2,3,32,32] divide(e, sb)
  o = f32[2,3,16,32] dot(v, p), lhs_batch_dims={0,2}, rhs_batch_dims={0,1},
    lhs_contracting_dims={1}, rhs_contracting_dims={3}
  ROOT r = f32[2,32,3,16] transpose(o), dimensions={0,3,1,2})";

const std::vector<Edits> kNotAttention = {
    {{"direction=GE", "direction=GT"}},
    {{"compare(row, column)", "compare(column, row)"}},
    {{"constant(-1e30)", "constant(-5)"}},
    {{"constant(0) ", "constant(1) "}},
    {{"reduce(e, zero), dimensions={3}", "reduce(e, zero), dimensions={2}"}},
    {{"broadcast(s), dimensions={0,1,2}", "broadcast(s), dimensions={0,1,3}"}},
    {{"rhs_contracting_dims={3}\n  ROOT", "rhs_contracting_dims={2}\n  ROOT"}},
    {{"ROOT r", "r"},
     {"dimensions={0,3,1,2}",
      "dimensions={0,3,1,2}  ROOT t = (f32[2,32,3,16], f32[2,3,32,32]) tuple(r, p)"}},
};

constexpr char kDenseGelu[] = R"(
  a = f32[48,48] parameter(0)  w = f32[48,48] parameter(1)  b = f32[48] parameter(2)
  d = f32[48,48] dot(a, w), lhs_contracting_dims={1}, rhs_contracting_dims={1}
  bb = f32[48,48] broadcast(b), dimensions={1}  x = f32[48,48] add(d, bb)
  k1 = f32[] constant(0.044715)  c1 = f32[48,48] broadcast(k1), dimensions={}
  k2 = f32[] constant(0.797884583)  c2 = f32[48,48] broadcast(k2), dimensions={}
  k3 = f32[] constant(1)  one = f32[48,48] broadcast(k3), dimensions={}
  k4 = f32[] constant(0.5)  half = f32[48,48] broadcast(k4), dimensions={}
  x2 = f32[48,48] multiply(x, x)  x3 = f32[48,48] multiply(x2, x)  m = f32[48,48] multiply(x3, c1)
  i = f32[48,48] add(x, m)  u = f32[48,48] multiply(i, c2)  t = f32[48,48] tanh(u)
  s = f32[48,48] add(t, one)  h = f32[48,48] multiply(s, half)  ROOT r = f32[48,48] multiply(x, h))";

const Edits kBiasAlongRows = {{"broadcast(b), dimensions={1}", "broadcast(b), dimensions={0}"}};
const Edits kOtherCubic = {{"0.044715", "0.045"}};

constexpr char kConvolutionRelu[] = R"(
  x = f32[2,9,9,16] parameter(0)  w = f32[3,3,16,16] parameter(1)  b = f32[16] parameter(2)
  old = f32[2,5,5,16] parameter(3)
  c = f32[2,5,5,16] convolution(x, w), window={size=3x3 stride=2x2 pad=0_2x1_1},
    dim_labels=b01f_01io->b01f
  bb = f32[2,5,5,16] broadcast(b), dimensions={3}  y = f32[2,5,5,16] add(c, bb)
  s = f32[2,5,5,16] add(old, y)  k = f32[] constant(0)  z = f32[2,5,5,16] broadcast(k), dimensions={}
  ROOT r = f32[2,5,5,16] maximum(s, z))";

std::string Edited(const char* body, const Edits& edits = {}) {
  return Entry(absl::StrReplaceAll(body, edits));
}

TEST(LibraryPatterns, AttentionIsOneStep) {
  const Plan plan = PlanOf(Edited(kAttention));
  ASSERT_EQ(plan.steps.size(), 1);
  const AttentionStep step = StepsOf<AttentionStep>(plan.steps).at(0);
  EXPECT_TRUE(step.causal);
  EXPECT_EQ(step.scale, 0.25);
  EXPECT_EQ(step.out.strides, (Dims{32 * 3 * 16, 16, 3 * 16, 1}));
}

TEST(LibraryPatterns, NearMissesAreNotAttention) {
  for (const Edits& edits : kNotAttention) {
    EXPECT_THAT(StepsOf<AttentionStep>(PlanOf(Edited(kAttention, edits)).steps), testing::IsEmpty())
        << edits[0].second;
  }
}

TEST(LibraryPatterns, BiasAndGeluJoinTheProduct) {
  const auto gemm = [](const Edits& edits) {
    return StepsOf<GemmStep>(PlanOf(Edited(kDenseGelu, edits)).steps).at(0);
  };
  EXPECT_EQ(gemm({}).activation, Activation::kGeluTanh);
  EXPECT_EQ(gemm({}).b.strides, (Dims{1, 48}));
  EXPECT_EQ(gemm(kOtherCubic).activation, Activation::kNone);
  EXPECT_TRUE(gemm(kOtherCubic).bias.has_value());
  EXPECT_FALSE(gemm(kBiasAlongRows).bias.has_value());
}

TEST(LibraryPatterns, Tf32IsOnlyForLargeProductsOfDefaultPrecision) {
  const auto allows = [](const Edits& edits, const CompileOptions& options = {}) {
    const Plan plan = PlanOf(Edited(kDenseGelu, edits), options, *TargetNamed("sm_90"));
    return StepsOf<GemmStep>(plan.steps).at(0).allow_tf32;
  };
  EXPECT_FALSE(allows({}));
  EXPECT_TRUE(allows({{"48", "128"}}));
  EXPECT_FALSE(allows({{"48", "128"}}, {.backend_options = {{"tf32", "false"}}}));
  EXPECT_FALSE(
      allows({{"48", "128"}, {"dot(a, w)", "dot(a, w), operand_precision={highest,highest}"}}));
}

class Libraries : public OnEachDevice {};

TEST_P(Libraries, PatternsAndNearMissesGiveTheInterpretersResults) {
  ExpectRight(Edited(kAttention));
  for (const Edits& edits : kNotAttention) ExpectRight(Edited(kAttention, edits));
  for (const Edits& edits : {Edits(), kBiasAlongRows, kOtherCubic})
    ExpectRight(Edited(kDenseGelu, edits));
  ExpectRight(Edited(kConvolutionRelu));
  ExpectRight(Edited(kConvolutionRelu, {{"constant(0)", "constant(1)"}}));
}

TEST_P(Libraries, OneOperandMayBeAViewOfTheOther) {
  ExpectRight(Entry(R"(
    a = f32[64,64] parameter(0)
    t = f32[64,64] reverse(a), dimensions={1}  u = f32[64,64] reverse(t), dimensions={1}
    ROOT d = f32[64,64] dot(u, t), lhs_contracting_dims={1}, rhs_contracting_dims={0})"));
}

TD_ON_EACH_DEVICE(Libraries);

}  // namespace
}  // namespace tensord
