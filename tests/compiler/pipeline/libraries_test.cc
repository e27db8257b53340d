// Which patterns go to a vendor library, and the near misses that must not.
#include <absl/strings/substitute.h>

#include <cmath>

#include "core/array/float_format.h"
#include "tests/compiler/pipeline/helpers.h"

namespace tensord {
namespace {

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

constexpr char kDense[] = R"(
  a = f32[48,48] parameter(0)  w = f32[48,48] parameter(1)  b = f32[48] parameter(2)
  old = f32[48,48] parameter(3)
  d = f32[48,48] dot(a, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}
  bb = f32[48,48] broadcast(b), dimensions={1}  y = f32[48,48] add(d, bb)
  s = f32[48,48] add(old, y)  k = f32[] constant(0)  z = f32[48,48] broadcast(k), dimensions={}
  ROOT r = f32[48,48] maximum(s, z))";

// For kDense and kConvolutionRelu: every choice of bias, addend and relu.
const std::vector<Edits> kEpilogues = [] {
  std::vector<Edits> all = {{}};
  for (const Edits& without :
       {Edits{{"add(d, bb)", "copy(d)"}, {"add(c, bb)", "copy(c)"}},
        Edits{{"add(old, y)", "copy(y)"}}, Edits{{"maximum(s, z)", "copy(s)"}}}) {
    for (Edits edits : std::vector(all)) {
      edits.insert(edits.end(), without.begin(), without.end());
      all.push_back(edits);
    }
  }
  return all;
}();

TEST(LibraryPatterns, ReluIsGeneratedOnlyWhereTheLibraryLosesNan) {
  EXPECT_EQ(StepsOf<GemmStep>(PlanOf(Entry(kDense)).steps).at(0).activation, Activation::kRelu);
  const Plan plan = GpuPlanOf(Entry(kDense));
  const GemmStep step = StepsOf<GemmStep>(plan.steps).at(0);
  EXPECT_EQ(step.activation, Activation::kNone);
  EXPECT_TRUE(step.bias && step.addend);
  EXPECT_EQ(StepsOf<KernelStep>(plan.steps).size(), 1);
}

TEST(LibraryPatterns, AMaximumWithMinusZeroIsNoRelu) {
  const Plan plan = PlanOf(Edited(kDense, {{"constant(0)", "constant(-0)"}}));
  EXPECT_EQ(StepsOf<GemmStep>(plan.steps).at(0).activation, Activation::kNone);
}

// $0 is the type of the operands and the result, and $1 that of the softmax. `weights` is in the
// type of the operands unless an edit says otherwise.
std::string Attention(const char* type, const char* softmax_type, const Edits& edits = {}) {
  const std::string body = absl::Substitute(R"(
    q = $0[2,32,16] parameter(0)  k = $0[2,32,16] parameter(1)  v = $0[2,32,16] parameter(2)
    d = f32[2,32,32] dot(q, k), lhs_batch_dims={0}, rhs_batch_dims={0},
      lhs_contracting_dims={2}, rhs_contracting_dims={2}
    x = $1[2,32,32] convert(d)
    low = $1[] constant(-inf)  m = $1[2,32] reduce(x, low), dimensions={2}, to_apply=larger
    mb = $1[2,32,32] broadcast(m), dimensions={0,1}
    y = $1[2,32,32] subtract(x, mb)  e = $1[2,32,32] exponential(y)
    zero = $1[] constant(0)  s = $1[2,32] reduce(e, zero), dimensions={2}, to_apply=plus
    sb = $1[2,32,32] broadcast(s), dimensions={0,1}  p = $1[2,32,32] divide(e, sb)
    weights = $0[2,32,32] convert(p)
    ROOT o = $0[2,32,16] dot(weights, v), lhs_batch_dims={0}, rhs_batch_dims={0},
      lhs_contracting_dims={2}, rhs_contracting_dims={1})",
                                            type, softmax_type);
  return Entry(absl::StrReplaceAll(body, edits), absl::Substitute(R"(
    plus { a = $0[] parameter(0)  b = $0[] parameter(1)  ROOT r = $0[] add(a, b) }
    larger { a = $0[] parameter(0)  b = $0[] parameter(1)  ROOT r = $0[] maximum(a, b) })",
                                                                  softmax_type));
}

TEST(LibraryPatterns, AttentionIsNeverLessPreciseThanTheProgram) {
  const auto steps = [](const Plan& plan) { return StepsOf<AttentionStep>(plan.steps).size(); };
  EXPECT_EQ(steps(PlanOf(Attention("f32", "f32"))), 1);
  EXPECT_EQ(steps(PlanOf(Attention("f32", "f64"))), 0);
  EXPECT_EQ(steps(GpuPlanOf(Attention("bf16", "f32"))), 1);
  EXPECT_EQ(steps(GpuPlanOf(Attention("bf16", "f32", {{"dot(weights, v)", "dot(p, v)"}}))), 0);
}

TEST(LibraryPatterns, ThePlanTellsTheLibrariesToBeDeterministic) {
  EXPECT_FALSE(PlanOf(Entry(kDense)).deterministic);
  EXPECT_TRUE(
      PlanOf(Entry(kDense), {.backend_options = {{"deterministic", "true"}}}).deterministic);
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

std::string OddProduct(const char* left, const char* right, const char* result, int contracted) {
  return Entry(absl::Substitute(R"(
    a = bf16[$0] parameter(0)  b = bf16[$1] parameter(1)
    ROOT d = f32[$2] dot(a, b), lhs_contracting_dims={1}, rhs_contracting_dims={$3})",
                                left, right, result, contracted));
}

TEST(LibraryPatterns, AGpuPadsOddProductsOnlyWhereThatPays) {
  const auto sizes = [](const std::string& program) {
    const GemmStep step = StepsOf<GemmStep>(GpuPlanOf(program).steps).at(0);
    return Dims{step.m, step.n, step.k};
  };
  EXPECT_EQ(sizes(OddProduct("1001,1003", "1003,1005", "1001,1005", 0)), (Dims{1001, 1008, 1008}));
  EXPECT_EQ(sizes(OddProduct("101,103", "103,105", "101,105", 0)), (Dims{101, 105, 103}));
  // The transposed product needs no copy of the large operand.
  EXPECT_EQ(sizes(OddProduct("23,512", "30001,512", "23,30001", 1)), (Dims{30001, 24, 512}));
}

TEST(LibraryPatterns, AnEpilogueKeepsItsShapeBehindATransposedProduct) {
  const Plan plan = GpuPlanOf(Entry(R"(
    a = bf16[4096,1024] parameter(0)  b = bf16[2001,1024] parameter(1)  w = bf16[96,4096] parameter(2)
    y = bf16[4096,2001] dot(a, b), lhs_contracting_dims={1}, rhs_contracting_dims={1}
    z = bf16[96,2001] dot(w, y), lhs_contracting_dims={1}, rhs_contracting_dims={0}
    k = bf16[] constant(0)  zero = bf16[96,2001] broadcast(k), dimensions={}
    ROOT r = bf16[96,2001] maximum(z, zero))"));
  // Either the product is the result itself, or a kernel turns it.
  const GemmStep last = StepsOf<GemmStep>(plan.steps).back();
  EXPECT_EQ(last.out.slice.space == Slice::Space::kResult, last.m == 96 && last.n == 2001);
}

TEST(LibraryPatterns, ACpuGeneratesProductsOfManyRows) {
  const auto calls = [](const char* left, const char* right, const char* result) {
    return StepsOf<GemmStep>(PlanOf(OddProduct(left, right, result, 0)).steps).size();
  };
  EXPECT_EQ(calls("701,300", "300,200", "701,200"), 0);
  EXPECT_EQ(calls("201,300", "300,200", "201,200"), 1);
  EXPECT_EQ(calls("701,1500", "1500,9000", "701,9000"), 1);
}

void SetElement(Literal& array, int64_t index, double value) {
  const ElementType type = array.shape().element_type();
  const uint64_t bits = EncodeFloat(type, value);
  std::memcpy(array.mutable_bytes().data() + index * ByteWidth(type), &bits, ByteWidth(type));
}

class Libraries : public OnEachDevice {
 protected:
  // Puts a NaN and an infinity of each sign into some of the arguments, far enough apart that most
  // results meet at most one of them.
  void ExpectSpecialValuesSurvive(const std::string& program, const Dims& planted) const {
    const hlo::Module module = ParseOrFail(program);
    std::vector<Literal> arguments = RandomArguments(module, 1);
    for (const int64_t index : planted) {
      const int64_t count = arguments[index].shape().element_count();
      SetElement(arguments[index], count / 7 + index, NAN);
      SetElement(arguments[index], 3 * count / 7 + index, INFINITY);
      SetElement(arguments[index], 6 * count / 7 + index, -INFINITY);
    }
    ASSERT_OK_AND_ASSIGN(const auto results, RunCompiled(device(), program, arguments));
    EXPECT_TRUE(LiteralsMatch(results, InterpretOrFail(module, arguments), Tolerance::kSum, 2))
        << program;
  }

  // Every element of the program's f32[64,64] result.
  void ExpectAll(const std::string& body, double argument, float expected) const {
    const std::string program = Entry(body);
    std::vector<Literal> arguments = RandomArguments(ParseOrFail(program), 1);
    for (Literal& array : arguments) {
      for (int64_t i = 0; i < array.shape().element_count(); ++i) SetElement(array, i, argument);
    }
    ASSERT_OK_AND_ASSIGN(const auto results, RunCompiled(device(), program, arguments));
    std::vector<float> values(64 * 64);
    std::memcpy(values.data(), results[0].bytes().data(), values.size() * sizeof(float));
    EXPECT_EQ(std::ranges::count(values, expected), values.size()) << values[0] << program;
  }
};

TEST_P(Libraries, SpecialValuesSurviveEveryEpilogue) {
  for (const char* type : {"f32", "bf16", "f16"}) {
    for (Edits edits : kEpilogues) {
      edits.emplace_back("f32", type);
      ExpectSpecialValuesSurvive(Edited(kDense, edits), {0, 1, 2, 3});
      // Not in the filter: whether padding times infinity is NaN is left open.
      ExpectSpecialValuesSurvive(Edited(kConvolutionRelu, edits), {0, 2, 3});
    }
    ExpectSpecialValuesSurvive(Edited(kDenseGelu, {{"f32", type}}), {0, 1, 2});
  }
}

TEST_P(Libraries, SpecialValuesSurviveTheGradientsOfAConvolution) {
  constexpr char kOfInput[] = R"(
    y = f32[2,5,5,16] parameter(0)  w = f32[3,3,16,16] parameter(1)
    ROOT x = f32[2,11,11,16] convolution(y, w), window={size=3x3 pad=2_2x2_2 lhs_dilate=2x2},
      dim_labels=b01f_01oi->b01f)";
  constexpr char kOfFilter[] = R"(
    x = f32[2,9,9,16] parameter(0)  y = f32[2,7,7,16] parameter(1)
    ROOT w = f32[3,3,16,16] convolution(x, y), window={size=7x7}, dim_labels=f01b_i01o->01bf)";
  for (const char* type : {"f32", "bf16", "f16"}) {
    for (const char* body : {kOfInput, kOfFilter}) {
      ExpectSpecialValuesSurvive(Edited(body, {{"f32", type}}), {0});
    }
  }
}

TEST_P(Libraries, SpecialValuesSurviveAttention) {
  for (const char* type : {"f32", "bf16"}) {
    for (const int operand : {0, 1, 2})
      ExpectSpecialValuesSurvive(Attention(type, "f32"), {operand});
  }
}

TEST_P(Libraries, AttentionIsNanWhereEveryScoreIsMinusInfinity) {
  for (const char* type : {"f32", "bf16", "f16"}) {
    const std::string program = Attention(type, "f32");
    const hlo::Module module = ParseOrFail(program);
    std::vector<Literal> arguments = RandomArguments(module, 1);
    // The first element of one query, and of every key.
    SetElement(arguments[0], 37 * 16, -INFINITY);
    for (int64_t key = 0; key < 2 * 32; ++key) SetElement(arguments[1], key * 16, 1);
    // Zeros that are right must stay.
    for (int64_t i = 0; i < 32 * 16; ++i) SetElement(arguments[2], i, 0);
    ASSERT_OK_AND_ASSIGN(const auto results, RunCompiled(device(), program, arguments));
    EXPECT_TRUE(LiteralsMatch(results, InterpretOrFail(module, arguments), Tolerance::kSum, 2))
        << type;
  }
}

TEST_P(Libraries, ANarrowResultIsRoundedBeforeItsUsersSeeIt) {
  constexpr char kWidened[] = R"(
    a = bf16[64,257] parameter(0)  b = bf16[257,64] parameter(1)
    d = bf16[64,64] dot(a, b), lhs_contracting_dims={1}, rhs_contracting_dims={0}
    ROOT r = f32[64,64] convert(d))";
  ExpectAll(kWidened, 1, 256);
  ExpectAll(absl::StrReplaceAll(kWidened, {{"bf16", "f16"}}), 16, INFINITY);
  ExpectAll(R"(
    x = bf16[1,8,8,257] parameter(0)  w = bf16[1,1,257,64] parameter(1)
    c = bf16[1,8,8,64] convolution(x, w), window={size=1x1}, dim_labels=b01f_01io->b01f
    wide = f32[1,8,8,64] convert(c)  ROOT r = f32[64,64] reshape(wide))",
            1, 256);
}

TEST_P(Libraries, ANarrowOperandIsRoundedBeforeTheLibrarySeesIt) {
  // The square of 1 + 2^-7 rounds to 1 + 2^-6.
  ExpectAll(R"(
    a = bf16[64,64] parameter(0)  b = bf16[64,64] parameter(1)  s = bf16[64,64] multiply(a, a)
    ROOT d = f32[64,64] dot(s, b), lhs_contracting_dims={1}, rhs_contracting_dims={0})",
            1 + 0x1p-7, 64 * (1 + 0x1p-6) * (1 + 0x1p-7));
}

TEST_P(Libraries, PatternsAndNearMissesGiveTheInterpretersResults) {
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

// The interpreter would be too slow, so generated code is the reference.
TEST_P(Libraries, PaddedProductsGiveTheSameResults) {
  if (!device().target()->is_gpu()) GTEST_SKIP() << "only a GPU pads";
  for (const std::string& program : {OddProduct("1001,1003", "1003,1005", "1001,1005", 0),
                                     OddProduct("7,512", "30001,512", "7,30001", 1)}) {
    const std::vector<Literal> arguments = RandomArguments(ParseOrFail(program), 1);
    ASSERT_OK_AND_ASSIGN(const auto padded, RunCompiled(device(), program, arguments));
    ASSERT_OK_AND_ASSIGN(const auto generated,
                         RunCompiled(device(), program, arguments,
                                     {.backend_options = {{"vendor_libraries", "false"}}}));
    EXPECT_TRUE(LiteralsMatch(padded, generated, Tolerance::kSum));
  }
}

TD_ON_EACH_DEVICE(Libraries);

}  // namespace
}  // namespace tensord
