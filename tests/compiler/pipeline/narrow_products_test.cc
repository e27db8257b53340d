// Products of 8-bit integers and floats: the types in which libraries get them, and their results.
#include <absl/strings/substitute.h>

#include <cmath>

#include "core/array/float_format.h"
#include "tests/compiler/pipeline/helpers.h"

namespace tensord {
namespace {

using enum ElementType;

TEST(QuantisedWeights, KernelsFitTheSharedMemoryOfEveryGpu) {
  for (const char* architecture : {"sm_80", "sm_86", "sm_89", "sm_90"}) {
    const Target target = *TargetNamed(architecture);
    for (const int rows : {32, 512}) {
      const Plan plan = PlanOf(Entry(absl::Substitute(R"(
          x = bf16[$0,1024] parameter(0)  q = s8[512,1024] parameter(1)  w = bf16[512,1024] convert(q)
          ROOT y = bf16[$0,512] dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={1})",
                                                      rows)),
                               {}, target);
      EXPECT_TRUE(StepsOf<GemmStep>(plan.steps).empty());
      for (const Kernel& kernel : plan.kernels) EXPECT_LE(kernel.shared_bytes, target.shared_bytes);
    }
  }
}

TEST(QuantisedWeights, MeetARowThatReadsNoArray) {
  const Plan plan = PlanOf(Entry(R"(
      q = s8[576,576] parameter(0)  w = bf16[576,576] convert(q)
      i = bf16[1,576] iota(), iota_dimension=1  x = bf16[1,576] sine(i)
      y = bf16[1,576] dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}
      ROOT z = bf16[1,576] add(x, y))"),
                           {.optimization_level = 2}, *TargetNamed("sm_90"));
  EXPECT_LT(plan.scratch_bytes, 576 * 576);
}

struct Product {
  std::string left = "f8e4m3fn";
  std::string right = left;
  std::string result = "f32";
  int m = 128;
  int n = 144;
  int k = 64;
  bool left_is_turned = false;  // Stored as [k, m].
  bool right_is_turned = true;  // Stored as [n, k].
  // Instructions after the product `d`, which may use the scales `one`, `other`, `rows` and
  // `columns`.
  std::string then = "ROOT r = $2[$3,$4] copy(d)";
  Edits edits;

  std::string Text() const {
    const std::string body =
        absl::Substitute(R"(
      a = $0[$5] parameter(0)  b = $1[$6] parameter(1)
      s = f32[] parameter(2)  t = f32[] parameter(3)  u = f32[$3] parameter(4)  v = f32[$4] parameter(5)
      one = f32[$3,$4] broadcast(s), dimensions={}  other = f32[$3,$4] broadcast(t), dimensions={}
      rows = f32[$3,$4] broadcast(u), dimensions={0}  columns = f32[$3,$4] broadcast(v), dimensions={1}
      d = $2[$3,$4] dot(a, b), lhs_contracting_dims={$7}, rhs_contracting_dims={$8} )" +
                             then,
                         left, right, result, m, n,
                         left_is_turned ? absl::StrCat(k, ",", m) : absl::StrCat(m, ",", k),
                         right_is_turned ? absl::StrCat(n, ",", k) : absl::StrCat(k, ",", n),
                         left_is_turned ? 0 : 1, right_is_turned ? 1 : 0);
    return Edited(body, edits);
  }
};

// bf16(d * first * second).
std::string TwoScales(const std::string& first, const std::string& second) {
  return "x = f32[$3,$4] multiply(d, " + first + ")  y = f32[$3,$4] multiply(" + second +
         ", x)  ROOT r = bf16[$3,$4] convert(y)";
}

std::string ConstantScale(const std::string& value) {
  return "c = f32[] constant(" + value + ")  z = f32[$3,$4] broadcast(c), dimensions={}" +
         "  x = f32[$3,$4] multiply(d, z)  ROOT r = bf16[$3,$4] convert(x)";
}

GemmStep GemmOf(const Product& product, const Target& target = *TargetNamed("sm_90"),
                const CompileOptions& options = {}) {
  return StepsOf<GemmStep>(PlanOf(product.Text(), options, target).steps).at(0);
}

Target CpuWith(std::vector<ElementType> gemm_types) {
  Target target = FixedCpu();
  target.gemm_types = std::move(gemm_types);
  return target;
}

TEST(NarrowProductPatterns, AConstantScaleAndTheRoundingJoinAnF8Product) {
  const Plan plan = GpuPlanOf(Product{.then = ConstantScale("0.125")}.Text());
  ASSERT_EQ(plan.steps.size(), 1);
  const auto& step = std::get<GemmStep>(plan.steps[0].action);
  EXPECT_EQ(step.input_type, kF8E4M3FN);
  EXPECT_EQ(step.output_type, kBF16);
  EXPECT_EQ(step.alpha, 0.125);
  // A library would not read its operands.
  EXPECT_EQ(GemmOf({.then = ConstantScale("0")}).alpha, 1);
}

TEST(NarrowProductPatterns, ScalesThatAreArraysJoinAnF8Product) {
  const GemmStep scalars = GemmOf({.then = TwoScales("one", "other")});
  EXPECT_TRUE(scalars.a_scale && !scalars.scales_are_vectors);
  const GemmStep vectors = GemmOf({.then = TwoScales("columns", "rows")});
  EXPECT_EQ(vectors.a_scale, (Slice{Slice::Space::kParameter, 4, 0, 4 * 128}));
  EXPECT_EQ(vectors.b_scale, (Slice{Slice::Space::kParameter, 5, 0, 4 * 144}));
  EXPECT_EQ(vectors.output_type, kBF16);
}

TEST(NarrowProductPatterns, OtherScalesAreGenerated) {
  EXPECT_EQ(GemmOf({.then = TwoScales("rows", "rows")}).output_type, kF32);
  EXPECT_FALSE(GemmOf({.then = TwoScales("d", "one")}).a_scale);
  EXPECT_FALSE(GemmOf({.then = TwoScales("rows", "columns")}, *TargetNamed("sm_89")).a_scale);
  EXPECT_FALSE(GemmOf({.then = TwoScales("one", "other")}, *TargetNamed("sm_90"), {.fusion = false})
                   .a_scale);
}

TEST(NarrowProductPatterns, F8IsWidenedWhereTensorCoresCannotOrMayNotTakeIt) {
  const auto precision = [](const std::string& name) {
    return Edits{{"dot(a, b)", "dot(a, b), operand_precision={" + name + "," + name + "}"}};
  };
  EXPECT_TRUE(GemmOf({}).allow_tf32);
  EXPECT_EQ(GemmOf({.right = "f8e5m2"}).b_type, kF8E5M2);
  EXPECT_FALSE(GemmOf({.edits = precision("high")}).allow_tf32);
  for (const GemmStep& step :
       {GemmOf({.edits = precision("highest")}), GemmOf({.left = "f8e5m2"}),
        GemmOf({.left = "f8e4m3fnuz"}), GemmOf({.k = 16}), GemmOf({}, *TargetNamed("sm_80")),
        GemmOf({}, *TargetNamed("sm_90"), {.backend_options = {{"tf32", "false"}}}),
        GemmOf({}, CpuWith({kBF16, kF32}))}) {
    EXPECT_EQ(step.input_type, kBF16);
  }
  EXPECT_EQ(GemmOf({.m = 700, .k = 300}, CpuWith({kF32})).input_type, kF32);
}

TEST(NarrowProductPatterns, AGpuGetsBytesAlongTheDepthInAlignedRows) {
  const GemmStep step = GemmOf({.left = "s8",
                                .result = "s32",
                                .m = 131,
                                .n = 67,
                                .k = 70,
                                .left_is_turned = true,
                                .right_is_turned = false});
  EXPECT_EQ((Dims{step.m, step.n, step.k}), (Dims{131, 68, 80}));
  EXPECT_EQ(step.a.strides, (Dims{80, 1}));
  EXPECT_EQ(step.b.strides, (Dims{1, 80}));
}

const Edits kWidenedFirst = {
    {"dot(a, b)", "dot(wide_a, wide_b)"},
    {" s = f32", " wide_a = s32[128,64] convert(a)  wide_b = s32[144,64] convert(b)  s = f32"}};

TEST(NarrowProductPatterns, SmallIntegersBecomeS8) {
  for (const Target& target : {*TargetNamed("sm_80"), CpuWith({kS8, kF32})}) {
    for (const Product& product : {Product{.left = "s8", .result = "s32"},
                                   {.left = "u8", .right = "s4", .result = "s64"},
                                   {.left = "s8", .result = "f32"},
                                   {.left = "s8", .result = "s32", .edits = kWidenedFirst}}) {
      EXPECT_EQ(GemmOf(product, target).input_type, kS8) << product.Text();
    }
  }
}

TEST(NarrowProductPatterns, OtherIntegersAreGenerated) {
  const auto calls = [](const Product& product, const Target& target = *TargetNamed("sm_90")) {
    return StepsOf<GemmStep>(PlanOf(product.Text(), {}, target).steps).size();
  };
  EXPECT_EQ(calls({.left = "s16", .right = "s8", .result = "s32"}), 0);
  EXPECT_EQ(calls({.left = "s8", .result = "s32"}, CpuWith({kF32})), 0);
  // Their sums could overflow.
  EXPECT_EQ(calls({.left = "s8", .result = "s64", .k = 1 << 17}), 0);
  EXPECT_EQ(calls({.left = "u8", .result = "s64", .k = 40000}), 0);
}

class NarrowProducts : public OnEachDevice {
 protected:
  void ExpectExact(const Product& product) const {
    const hlo::Module module = ParseOrFail(product.Text());
    const std::vector<Literal> arguments = RandomArguments(module, 1, Values::kEdgeCases);
    ASSERT_OK_AND_ASSIGN(const auto results, RunCompiled(device(), product.Text(), arguments));
    EXPECT_TRUE(LiteralsMatch(results, InterpretOrFail(module, arguments))) << product.Text();
  }

  // Tensor cores keep about 13 bits of a sum of f8. One row and one column have a NaN, or an
  // infinity if their type has one.
  void ExpectClose(const Product& product) const {
    const hlo::Module module = ParseOrFail(product.Text());
    std::vector<Literal> arguments = RandomArguments(module, 1);
    for (const int operand : {0, 1}) {
      const ElementType type = arguments[operand].shape().element_type();
      arguments[operand].mutable_bytes()[1000] =
          static_cast<std::byte>(EncodeFloat(type, type == kF8E5M2 ? -INFINITY : NAN));
    }
    ASSERT_OK_AND_ASSIGN(const auto results, RunCompiled(device(), product.Text(), arguments));
    const bool is_f32 = results[0].shape().element_type() == kF32;
    const double slack = device().target()->is_gpu() && is_f32 ? 200 : 1;
    EXPECT_TRUE(LiteralsMatch(results, InterpretOrFail(module, arguments), Tolerance::kSum, slack))
        << product.Text();
  }
};

TEST_P(NarrowProducts, IntegersAreExactInAnyOrderOfAxes) {
  for (const bool left_is_turned : {false, true}) {
    for (const bool right_is_turned : {false, true}) {
      ExpectExact({"s8", "s8", "s32", 37, 67, 131, left_is_turned, right_is_turned});
    }
  }
}

TEST_P(NarrowProducts, IntegersAreExactInEveryType) {
  for (const auto& [left, right, result] : {std::tuple("u8", "s8", "s32"),
                                            {"s8", "u8", "s64"},
                                            {"u8", "u8", "u32"},
                                            {"s8", "s8", "s8"},
                                            {"u4", "s4", "s16"},
                                            {"s8", "s8", "f32"}}) {
    ExpectExact({left, right, result, 40, 64, 112});
  }
  ExpectExact({.left = "u8", .right = "s8", .result = "s32", .edits = kWidenedFirst});
}

TEST_P(NarrowProducts, IntegersAreExactInABatchOfViews) {
  ExpectRight(Entry(R"(
    a = u8[50,3,4,40] parameter(0)  b = s8[3,70,170] parameter(1)
    part = s8[3,64,160] slice(b), slice={[0:3], [5:69], [3:163]}  c = s8[3,64,4,40] reshape(part)
    ROOT d = s32[3,50,64] dot(a, c), lhs_batch_dims={1}, rhs_batch_dims={0},
      lhs_contracting_dims={2,3}, rhs_contracting_dims={2,3})"));
}

TEST_P(NarrowProducts, F8IsCloseInEveryTypeAndOrderOfAxes) {
  ExpectClose({.result = "bf16"});
  ExpectClose({.left = "f8e5m2"});
  ExpectClose({"f8e5m2", "f8e4m3fn", "f32", 131, 123, 70, true, false});
  ExpectClose({"f8e4m3fn", "f8e5m2", "f16", 131, 123, 70, false, false});
}

TEST_P(NarrowProducts, F8IsCloseWithItsScales) {
  for (const std::string& then :
       {ConstantScale("0.3"), ConstantScale("0"), TwoScales("one", "other"),
        TwoScales("columns", "rows"), TwoScales("one", "rows"), TwoScales("rows", "rows")}) {
    ExpectClose({.m = 131, .n = 123, .k = 70, .then = then});
  }
}

TD_ON_EACH_DEVICE(NarrowProducts);

}  // namespace
}  // namespace tensord
