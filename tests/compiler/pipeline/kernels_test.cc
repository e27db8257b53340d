// Each kind of kernel, at sizes that reach its tails, tiles and stages.
#include <absl/strings/substitute.h>

#include "tests/compiler/pipeline/helpers.h"

namespace tensord {
namespace {

class Kernels : public OnEachDevice {
 protected:
  int64_t Launches(const std::string& program) const {
    return PlanOf(program, {}, *device().target()).statistics.kernel_launches;
  }
};

TEST_P(Kernels, SoftmaxIsOneKernel) {
  for (const int width : {9, 64, 777, 4100}) {
    const std::string program = Entry(absl::Substitute(R"(
      x = f32[5,$0] parameter(0)  low = f32[] constant(-inf)  zero = f32[] constant(0)
      m = f32[5] reduce(x, low), dimensions={1}, to_apply=max
      mb = f32[5,$0] broadcast(m), dimensions={0}
      d = f32[5,$0] subtract(x, mb)  e = f32[5,$0] exponential(d)
      s = f32[5] reduce(e, zero), dimensions={1}, to_apply=sum
      sb = f32[5,$0] broadcast(s), dimensions={0}  y = f32[5,$0] divide(e, sb)
      ROOT r = (f32[5,$0], f32[5], f32[5,$0]) tuple(y, s, d))",
                                                       width));
    ExpectRight(program);
    EXPECT_EQ(Launches(program), 1);
  }
}

TEST_P(Kernels, LongReductionsApplyTheirInitialValueOnce) {
  for (const auto& [from, to, axes] : {std::tuple("100003", "", "0"),
                                       {"1031,70", "70", "0"},
                                       {"3001,3", "3", "0"},
                                       {"41,7,53", "7", "0,2"},
                                       {"2,50021", "2", "1"}}) {
    ExpectRight(Entry(absl::Substitute(R"(
      x = f32[$0] parameter(0)  a = f32[$0] abs(x)  init = f32[] constant(1000)
      ROOT r = f32[$1] reduce(a, init), dimensions={$2}, to_apply=sum)",
                                       from, to, axes)));
  }
}

TEST_P(Kernels, GeneratesMatrixProducts) {
  for (const auto& [m, n, k] : {std::tuple(37, 45, 29), {1, 70, 300}, {66, 1, 41}, {13, 16, 700}}) {
    for (const char* layout : {"{1,0}", "{0,1}"}) {
      ExpectRight(Entry(absl::Substitute(R"(
        a = f32[$0,$2] parameter(0)  b = f32[$2,$1]$3 parameter(1)
        d = f32[$0,$1] dot(a, b), lhs_contracting_dims={1}, rhs_contracting_dims={0}
        ROOT r = f32[$0,$1] negate(d))",
                                         m, n, k, layout)),
                  Tolerance::kSum, {.backend_options = {{"vendor_libraries", "false"}}});
    }
  }
}

TEST_P(Kernels, SortsRowsOfAnyLength) {
  for (const auto& [rows, length] :
       {std::pair(70, 5), {9, 250}, {3, 1000}, {2, 4096}, {3, 4097}, {2, 17001}}) {
    ExpectRight(Entry(absl::Substitute(R"(
      x = s8[$0,$1] parameter(0)  i = s32[$0,$1] iota(), iota_dimension=1
      ROOT r = (s8[$0,$1], s32[$0,$1]) sort(x, i), dimensions={1}, is_stable=true, to_apply=less)",
                                       rows, length),
                      R"(less { a = s8[] parameter(0)  b = s8[] parameter(1)
                                c = s32[] parameter(2)  d = s32[] parameter(3)
                                ROOT r = pred[] compare(a, b), direction=LT })"),
                Tolerance::kExact);
  }
}

TEST_P(Kernels, SortsALoneOperandByEveryDigit) {
  for (const char* shape : {"s32[3,4096]", "s32[2,8192]", "f32[1,140001]", "bf16[3,5000]"}) {
    const std::string type(shape, std::strchr(shape, '['));
    ExpectRight(Entry(absl::Substitute(R"(
      x = $0 parameter(0)  y = $0 multiply(x, x)  z = $0 multiply(y, x)
      ROOT r = $0 sort(z), dimensions={1}, is_stable=true, to_apply=less)",
                                       shape),
                      absl::Substitute(R"(less { a = $0[] parameter(0)  b = $0[] parameter(1)
                                                 ROOT r = pred[] compare(a, b), direction=GT })",
                                       type)),
                Tolerance::kSum);
  }
}

TEST_P(Kernels, AGpuSortsShortRowsInOneKernel) {
  const std::string program = Entry(R"(
    x = f32[6,300] parameter(0)  t = (f32[6,40], s32[6,40]) topk(x), k=40, largest=true
    ROOT i = s32[6,40] get-tuple-element(t), index=1)");
  ExpectRight(program, Tolerance::kExact);
  EXPECT_EQ(GpuPlanOf(program).statistics.kernel_launches, 1);
  EXPECT_EQ(GpuPlanOf(program).scratch_bytes, 0);
}

// The interpreter's scan is quadratic, so this has a reference of its own.
TEST_P(Kernels, ScansAxesOfAnyLength) {
  for (const auto& [outer, length, inner] : {std::tuple(1, 33, 1),
                                             {5, 1001, 1},
                                             {3, 40000, 1},
                                             {1, 300007, 1},
                                             {2, 150, 3},
                                             {1, 4500, 12}}) {
    const std::string program =
        Entry(absl::Substitute(R"(
      x = s32[$0,$1,$2] parameter(0)  n = s32[$0,$1,$2] negate(x)  zero = s32[] constant(0)
      s = s32[$0,$1,$2] reduce-window(n, zero), window={size=1x$1x1 pad=0_0x$3_0x0_0}, to_apply=plus
      ROOT r = s32[$0,$1,$2] add(s, x))",
                               outer, length, inner, length - 1),
              "plus { a = s32[] parameter(0)  b = s32[] parameter(1)  ROOT r = s32[] add(a, b) }");
    const std::vector<Literal> arguments = RandomArguments(ParseOrFail(program), 1);
    const auto x = *arguments[0].values<int32_t>();
    std::vector<int32_t> expected(x.size());
    for (size_t i = 0; i < x.size(); ++i) {
      if (i / inner % length > 0) expected[i] = expected[i - inner] - x[i - inner];
    }
    ASSERT_OK_AND_ASSIGN(const auto results,
                         RunCompiled(device(), program, arguments, {.donated_parameters = {0}}));
    EXPECT_TRUE(std::ranges::equal(*results[0].values<int32_t>(), expected)) << program;
    if (length <= 1001 && inner == 1) {
      EXPECT_EQ(Launches(program), 1);
    }
  }
}

TEST_P(Kernels, RunsTheScanOp) {
  const auto run = [&](const char* op, const char* attributes) {
    return RunCompiled(
        device(),
        Entry(absl::Substitute(R"(
      x = s32[2,3] constant({{1, 2, 3}, {4, 5, 6}})  first = s32[2] constant({10, 20})
      ROOT r = (s32[2,3], s32[2]) scan(x, first), num_carries=1, is_associative=true, $0, to_apply=step)",
                               attributes),
              absl::Substitute(R"(step { a = s32[2] parameter(0)  b = s32[2] parameter(1)
          c = s32[2] $0(a, b)  ROOT t = (s32[2], s32[2]) tuple(c, c) })",
                               op)),
        {});
  };
  const auto literals = [](const char* running, const char* last) {
    return std::vector{ParseLiteral(running), ParseLiteral(last)};
  };
  EXPECT_TRUE(LiteralsMatch(*run("add", "dimensions={1}"),
                            literals("s32[2,3] {{11, 13, 16}, {24, 29, 35}}", "s32[2] {16, 35}")));
  EXPECT_TRUE(
      LiteralsMatch(*run("multiply", "dimensions={1}, is_reverse=true"),
                    literals("s32[2,3] {{60, 60, 30}, {2400, 600, 120}}", "s32[2] {60, 2400}")));
  EXPECT_THAT(run("subtract", "dimensions={1}").status().ToString(),
              testing::HasSubstr("running sum"));
  EXPECT_THAT(run("add", "dimensions={0}").status().ToString(),
              testing::HasSubstr("expected s32[3]"));
}

TEST_P(Kernels, ResultsOfOneInputShareAKernelUnlessOneIsNeededBetween) {
  constexpr char kSiblings[] = R"(
    x = f32[40,40] parameter(0)  y = f32[40,40] parameter(1)
    a = f32[40,40] exponential(x)  b = f32[40,40] tanh(x)
    ROOT t = (f32[40,40], f32[40,40]) tuple(a, b))";
  const Edits unrelated = {{"tanh(x)", "tanh(y)"}};
  const Edits between = {{"b = f32[40,40] tanh(x)", R"(
    d = f32[40,40] dot(a, a), lhs_contracting_dims={1}, rhs_contracting_dims={0}
    e = f32[40,40] tanh(d)  b = f32[40,40] add(e, x))"}};
  for (const auto& [edits, launches] : {std::pair(Edits(), 1), {unrelated, 2}, {between, 2}}) {
    ExpectRight(Edited(kSiblings, edits));
    EXPECT_EQ(PlanOf(Edited(kSiblings, edits)).statistics.kernel_launches, launches);
  }
}

TEST_P(Kernels, AGpuLaunchesSmallIndependentKernelsTogether) {
  constexpr char kSmall[] = R"(
    x = f32[700] parameter(0)  y = f32[700] parameter(1)  z = f32[3,5] parameter(2)
    s = f32[] parameter(3)  t = f32[] parameter(4)
    sb = f32[700] broadcast(s), dimensions={}  tb = f32[700] broadcast(t), dimensions={}
    a = f32[700] add(x, sb)  b = f32[700] add(y, tb)  c = f32[3,5] negate(z)
    ROOT r = (f32[700], f32[700], f32[3,5]) tuple(a, b, c))";
  const Edits dependent = {{"c = f32[3,5] negate(z)",
                            "p = f32[15] slice(a), slice={[1:16]}  o = f32[15] opt-barrier(p)  q = "
                            "f32[3,5] reshape(o)  c = f32[3,5] negate(q)"}};
  ExpectRight(Edited(kSmall));
  ExpectRight(Edited(kSmall, dependent));
  EXPECT_EQ(GpuPlanOf(Edited(kSmall)).statistics.kernel_launches, 1);
  EXPECT_GT(GpuPlanOf(Edited(kSmall, dependent)).statistics.kernel_launches, 1);
}

TEST_P(Kernels, ScattersRepeatedAndWildIndices) {
  for (const char* type : {"f32", "s8", "s16", "s64"}) {
    ExpectRight(Entry(absl::Substitute(R"(
      x = $0[7,45] parameter(0)  i = s32[300,1] parameter(1)  u = $0[300,45] parameter(2)
      ROOT r = $0[7,45] scatter(x, i, u), update_window_dims={1}, inserted_window_dims={0},
        scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=plus)",
                                       type),
                      absl::Substitute("plus { a = $0[] parameter(0)  b = $0[] parameter(1)"
                                       "  ROOT r = $0[] add(a, b) }",
                                       type)));
  }
}

TEST_P(Kernels, ThreadsShareAHistogramUnlessItIsSparse) {
  constexpr char kHistogram[] = R"(
    x = f32[6,2] parameter(0)  i = s32[9001,1] parameter(1)  u = f32[9001,2] parameter(2)
    ROOT r = f32[6,2] scatter(x, i, u), update_window_dims={1}, inserted_window_dims={0},
      scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=sum)";
  for (const auto& [edits, split] : {std::pair(Edits(), true),
                                     {Edits{{"[6,2]", "[9000,2]"}}, false},
                                     {Edits{{"=sum", "=max"}}, false}}) {
    ExpectRight(Edited(kHistogram, edits));
    EXPECT_EQ(PlanOf(Edited(kHistogram, edits)).scratch_bytes > 0, split);
  }
}

TEST_P(Kernels, NestsPadsAndConcatenations) {
  ExpectRight(Entry(R"(
    a = f32[5,37] parameter(0)  b = f32[5,16] parameter(1)  v = f32[] parameter(2)
    p = f32[5,76] pad(a, v), padding=0_0x-2_5_1
    c = f32[5,108] concatenate(b, p, b), dimensions={1}
    f = f32[5,108] reverse(c), dimensions={1}
    ROOT r = f32[8,112] pad(f, v), padding=1_2x3_1)"),
              Tolerance::kExact);
}

TEST_P(Kernels, ExpAndTanhHoldOverTheirWholeRange) {
  ExpectRight(Entry(R"(
    i = f32[22001] iota(), iota_dimension=0  middle = f32[] constant(11000)  step = f32[] constant(0.01)
    mb = f32[22001] broadcast(middle), dimensions={}  sb = f32[22001] broadcast(step), dimensions={}
    d = f32[22001] subtract(i, mb)  x = f32[22001] multiply(d, sb)
    e = f32[22001] exponential(x)  t = f32[22001] tanh(x)
    ROOT r = (f32[22001], f32[22001]) tuple(e, t))"),
              Tolerance::kClose);
}

TEST_P(Kernels, AGuardedRowReductionSeesTheRowBeforeItIsOverwritten) {
  ExpectRight(Entry(R"(
    x = f32[4,133] parameter(0)  w = f32[4,128] parameter(1)  z = f32[] constant(0)
    s = f32[4] reduce(x, z), dimensions={1}, to_apply=sum
    b = f32[4,5] broadcast(s), dimensions={0}  c = f32[4,133] concatenate(w, b), dimensions={1}
    ROOT y = f32[4,133] add(x, c))"),
              Tolerance::kSum, {.donated_parameters = {0}});
}

TEST_P(Kernels, NoOutputDependsOnAReductionThatAGuardRulesOut) {
  ExpectRight(Entry(R"(
    x = f32[4,16] parameter(0)  w = f32[4,8] parameter(1)  z = f32[] constant(0)
    e = f32[4,16] exponential(x)  s = f32[4] reduce(e, z), dimensions={1}, to_apply=sum
    b = f32[4,5] broadcast(s), dimensions={0}  c = f32[4,13] concatenate(w, b), dimensions={1}
    n = f32[4,13] negate(c)  y = f32[4,8] slice(n), slice={[0:4], [0:8]}
    ROOT t = (f32[4,8], f32[4,16]) tuple(y, e))"));
}

TEST_P(Kernels, PaddingAddsNothingToAWindow) {
  for (const char* window : {"size=3 pad=1_1", "size=100 pad=99_0"}) {
    ExpectRight(Entry(absl::Substitute(R"(
      x = f32[100] parameter(0)  five = f32[] constant(5)
      ROOT r = f32[100] reduce-window(x, five), window={$0}, to_apply=sum)",
                                       window)));
  }
}

TEST_P(Kernels, LongChainsOfShufflesCompile) {
  std::string body = "x0 = f32[2,3] parameter(0)";
  for (int i = 0; i < 40; ++i) {
    body += absl::Substitute(
        " t$0 = f32[3,2] transpose(x$0), dimensions={1,0}  x$1 = f32[2,3] reshape(t$0)", i, i + 1);
  }
  ExpectRight(Entry(body + " ROOT r = f32[2,3] negate(x40)"), Tolerance::kExact);
}

TD_ON_EACH_DEVICE(Kernels);

}  // namespace
}  // namespace tensord
