#include "hlo/interpreter/interpreter.h"

#include <algorithm>
#include <numeric>

#include "tests/hlo/one_op.h"
#include "tests/support/programs.h"
#include "tests/support/status_matchers.h"

namespace tensord::hlo {
namespace {

using testing::HasSubstr;

constexpr char kMatrix[] = "s32[2,3] {{1, 2, 3}, {4, 5, 6}}";
constexpr char kFive[] = "s32[5] {1, 2, 3, 4, 5}";

// clang-format off
TEST(Interpreter, MovesElements) {
  ExpectResults({
      {"s32[3,2,2] broadcast(a), dimensions={2,0}", {"s32[1,3] {{1, 2, 3}}"},
       {"s32[3,2,2] {{{1, 1}, {1, 1}}, {{2, 2}, {2, 2}}, {{3, 3}, {3, 3}}}"}},
      {"transpose(a), dimensions={1,0}", {kMatrix}, {"s32[3,2] {{1, 4}, {2, 5}, {3, 6}}"}},
      {"s32[3,2]{0,1} reshape(a)", {"s32[2,3]{0,1} {{1, 2, 3}, {4, 5, 6}}"}, {"s32[3,2] {{1, 2}, {3, 4}, {5, 6}}"}},
      {"reverse(a), dimensions={1,0}", {kMatrix}, {"s32[2,3] {{6, 5, 4}, {3, 2, 1}}"}},
      {"slice(a), slice={[1:2], [0:3:2]}", {kMatrix}, {"s32[1,2] {{4, 6}}"}},
      {"slice(a), slice={[2:2], [0:3]}", {kMatrix}, {"s32[0,3] {}"}},
      {"pad(a, b), padding=1_-1x-1_1_1", {kMatrix, "s32[] 9"}, {"s32[2,5] {{9, 9, 9, 9, 9}, {9, 2, 9, 3, 9}}"}},
      {"pad(a, b), padding=1_1_5", {"s32[0] {}", "s32[] 9"}, {"s32[2] {9, 9}"}},
      {"concatenate(a, b, a), dimensions={1}", {"s32[2,1] {{1}, {2}}", "s32[2,0] {}"}, {"s32[2,2] {{1, 1}, {2, 2}}"}},
      {"u2[2,5] iota(), iota_dimension=1", {}, {"u2[2,5] {{0, 1, 2, 3, 0}, {0, 1, 2, 3, 0}}"}},
      {"windows(a), window={size=2 stride=2 rhs_dilate=2}", {kFive}, {"s32[2,2] {{1, 3}, {3, 5}}"}},
  });
}

TEST(Interpreter, ReinterpretsBits) {
  ExpectResults({
      {"s32[6] bitcast(a)", {"s32[2,3]{0,1} {{1, 2, 3}, {4, 5, 6}}"}, {"s32[6] {1, 4, 2, 5, 3, 6}"}},
      {"s32[3,2]{0,1} bitcast(a)", {kMatrix}, {"s32[3,2] {{1, 4}, {2, 5}, {3, 6}}"}},
      {"f32[] bitcast-convert(a)", {"u32[] 3212836864"}, {"f32[] -1"}},
      {"u8[1,2] bitcast-convert(a)", {"u16[1] {258}"}, {"u8[1,2] {{2, 1}}"}},
      {"s4[2] bitcast-convert(a)", {"u8[] 241"}, {"s4[2] {1, -1}"}},
      {"u16[] bitcast-convert(a)", {"s4[4] {-1, 0, 2, 1}"}, {"u16[] 4623"}},
      {"c64[] bitcast-convert(a)", {"f32[2] {1, 2}"}, {"c64[] (1, 2)"}},
  });
}

TEST(Interpreter, DynamicIndicesAreClamped) {
  const std::string gather = "gather(a, b), offset_dims={1}, collapsed_slice_dims={}, start_index_map={0}, "
                             "index_vector_dim=1, slice_sizes={2}";
  ExpectResults({
      {"dynamic-slice(a, b, c), dynamic_slice_sizes={1,2}", {kMatrix, "s8[] -5", "s8[] 9"}, {"s32[1,2] {{2, 3}}"}},
      {"dynamic-slice(a, b), dynamic_slice_sizes={2}", {kFive, "u64[] 18446744073709551615"}, {"s32[2] {4, 5}"}},
      {"dynamic-update-slice(a, b, c)", {kFive, "s32[2] {8, 9}", "s32[] 4"}, {"s32[5] {1, 2, 3, 8, 9}"}},
      {gather, {kFive, "s32[3] {-1, 1, 4}"}, {"s32[3,2] {{1, 2}, {2, 3}, {4, 5}}"}},
      {"gather(a, b), offset_dims={}, collapsed_slice_dims={0,1}, start_index_map={1,0}, index_vector_dim=0, "
       "slice_sizes={1,1}", {kMatrix, "u8[2,2] {{2, 0}, {0, 1}}"}, {"s32[2] {3, 4}"}},
      {"gather(a, b), offset_dims={}, collapsed_slice_dims={1}, start_index_map={1}, operand_batching_dims={0}, "
       "start_indices_batching_dims={1}, index_vector_dim=2, slice_sizes={1,1}",
       {kMatrix, "s32[2,2] {{0, 1}, {2, 0}}"}, {"s32[2,2] {{1, 5}, {3, 4}}"}},
  });
}

TEST(Interpreter, ScatterDropsWholeWindowsAndCombinesRepeats) {
  ExpectResults({
      {"scatter(a, b, c), update_window_dims={1}, inserted_window_dims={}, scatter_dims_to_operand_dims={0}, "
       "index_vector_dim=1, to_apply=isub",
       {kFive, "s32[4] {-1, 0, 1, 4}", "s32[4,2] {{7, 7}, {10, 20}, {100, 200}, {7, 7}}"}, {"s32[5] {-9, -118, -197, 4, 5}"}},
      {"scatter(a, b, c), update_window_dims={}, inserted_window_dims={1}, scatter_dims_to_operand_dims={1}, "
       "input_batching_dims={0}, scatter_indices_batching_dims={0}, index_vector_dim=1, to_apply=iadd",
       {kMatrix, "s32[2] {2, 0}", "s32[2] {10, 20}"}, {"s32[2,3] {{1, 2, 13}, {24, 5, 6}}"}},
  });
}

TEST(Interpreter, Reductions) {
  ExpectResults({
      {"reduce(a, b), dimensions={0}, to_apply=iadd", {kMatrix, "s32[] 10"}, {"s32[3] {15, 17, 19}"}},
      {"reduce(a, b), dimensions={1}, to_apply=max", {"f32[2,0] {}", "f32[] -inf"}, {"f32[2] {-inf, -inf}"}},
      // Summed in f32, the ones would be lost.
      {"reduce(a, b), dimensions={0}, to_apply=add", {"f32[3] {16777216, 1, 1}", "f32[] 0"}, {"f32[] 16777218"}},
      {"(f32[], s32[]) reduce(a, b, c, d), dimensions={0}, to_apply={"
       "  best = f32[] parameter(0) at = s32[] parameter(1) x = f32[] parameter(2) i = s32[] parameter(3)"
       "  wins = compare(x, best), direction=GT  v = select(wins, x, best)  j = select(wins, i, at)  t = tuple(v, j) }",
       {"f32[3] {1, 7, 7}", "s32[3] {0, 1, 2}", "f32[] -inf", "s32[] -1"}, {"f32[] 7", "s32[] 1"}},
      {"reduce(a, b), dimensions={0}, to_apply={ x = s32[] parameter(0) y = s32[] parameter(1)"
       "  t = call(x, y), to_apply=iadd }", {kFive, "s32[] 0"}, {"s32[] 15"}},
      {"reduce-window(a, b), window={size=3 stride=2 pad=1_1}, to_apply=iadd", {kFive, "s32[] 0"}, {"s32[3] {3, 9, 9}"}},
      {"reduce-window(a, b), window={size=2 pad=-1_0 lhs_dilate=2 rhs_dilate=3}, to_apply=iadd", {kFive, "s32[] 0"},
       {"s32[5] {3, 2, 4, 3, 5}"}},
      {"select-and-scatter(a, b, c), window={size=2 pad=2_0}, select=ge, scatter=iadd",
       {"s32[4] {1, 5, 5, 2}", "s32[5] {7, 1, 10, 100, 1000}", "s32[] 0"}, {"s32[4] {1, 110, 1000, 0}"}},
      {"map(a, b), dimensions={0}, to_apply=lt", {"s32[2] {1, 5}", "s32[2] {3, 3}"}, {"pred[2] {1, 0}"}},
  });
}

TEST(Interpreter, SortsAreStable) {
  const std::string floats = "f32[6] {1, nan, -0, 1, 0, -nan}";
  ExpectResults({
      {"(s32[4], f32[4]) sort(a, b), dimensions={0}, to_apply={ i = s32[] parameter(0) j = s32[] parameter(1)"
       "  x = f32[] parameter(2) y = f32[] parameter(3) less = compare(i, j), direction=LT }",
       {"s32[4] {2, 1, 2, 1}", "f32[4] {9, 8, 7, 6}"}, {"s32[4] {1, 1, 2, 2}", "f32[4] {8, 6, 9, 7}"}},
      {"sort(a), dimensions={0}, to_apply=lt", {"s32[2,2] {{3, 1}, {2, 4}}"}, {"s32[2,2] {{2, 1}, {3, 4}}"}},
      {"sort(a), dimensions={0}, to_apply=ge", {"s32[3] {1, 1, 1}"}, {"s32[3] {1, 1, 1}"}},
      {"(f32[5], s32[5]) topk(a), k=5", {floats}, {"f32[5] {nan, 1, 1, 0, -0}", "s32[5] {1, 0, 3, 4, 2}"}},
      {"(f32[2], s32[2]) topk(a), k=2, largest=false", {floats}, {"f32[2] {nan, -0}", "s32[2] {5, 2}"}},
      {"sort-keys(a)", {"u64[1,2] {{18446744069414584320, 1}}"}, {"u64[1,2] {{1, 18446744069414584320}}"}},
  });
}

TEST(Interpreter, Products) {
  const std::string row = "s32[1,5,1] {{{1}, {2}, {3}, {4}, {5}}}";
  const std::string taps = "s32[2,1,1] {{{1}}, {{10}}}";
  const std::string labels = ", dim_labels=b0f_0io->bf0";
  ExpectResults({
      {"dot(a, a), lhs_contracting_dims={1}, rhs_contracting_dims={1}", {kMatrix}, {"s32[2,2] {{14, 32}, {32, 77}}"}},
      {"dot(a, a), lhs_batch_dims={1}, rhs_batch_dims={1}, lhs_contracting_dims={0}, rhs_contracting_dims={0}",
       {kMatrix}, {"s32[3] {17, 29, 45}"}},
      {"s32[1,2] dot(a, b)", {"s8[1] {-100}", "u8[2] {200, 1}"}, {"s32[1,2] {{-20000, -100}}"}},
      {"dot(a, b), lhs_contracting_dims={0}, rhs_contracting_dims={0}", {"bf16[3] {256, 1, 1}", "bf16[3] {1, 1, 1}"}, {"bf16[] 258"}},
      {"dot(a, a), lhs_contracting_dims={0}, rhs_contracting_dims={0}", {"f32[0,1] {}"}, {"f32[1,1] {{0}}"}},
      {"dot(a, a), lhs_contracting_dims={0}, rhs_contracting_dims={0}", {"pred[2] {1, 1}"}, {"pred[] 1"}},
      {"dot(a, a)", {"c64[] (1, 2)"}, {"c64[] (-3, 4)"}},
      {"convolution(a, b), window={size=2 stride=2 pad=1_0}" + labels, {row, taps}, {"s32[1,1,3] {{{10, 32, 54}}}"}},
      {"convolution(a, b), window={size=2 pad=-1_0 rhs_dilate=2 rhs_reversal=1}" + labels, {row, taps}, {"s32[1,1,2] {{{24, 35}}}"}},
      {"convolution(a, b), window={size=2 pad=0_-5 lhs_dilate=2}" + labels, {row, taps}, {"s32[1,1,3] {{{1, 20, 2}}}"}},
      {"convolution(a, b), dim_labels=bf_io->bf, feature_group_count=2", {"s32[1,2] {{1, 2}}", "s32[1,4] {{1, 10, 100, 1000}}"},
       {"s32[1,4] {{1, 10, 200, 2000}}"}},
      {"convolution(a, b), dim_labels=bf_io->bf, batch_group_count=2", {"s32[4,1] {{1}, {2}, {3}, {4}}", "s32[1,2] {{1, 10}}"},
       {"s32[2,2] {{1, 30}, {2, 40}}"}},
  });
}

TEST(Interpreter, LinearAlgebra) {
  const std::string spectrum = "c64[4] {(10, 0), (-2, 2), (-2, 0), (-2, -2)}";
  const std::string lower = "f32[2,2] {{2, nan}, {1, 4}}";
  ExpectResults({
      {"cholesky(a), lower=true", {"f32[2,2] {{4, nan}, {2, 10}}"}, {"f32[2,2] {{2, 0}, {1, 3}}"}},
      {"cholesky(a)", {"c64[2,2] {{4, (0, 2)}, {nan, 10}}"}, {"c64[2,2] {{2, (0, 1)}, {0, 3}}"}},
      {"cholesky(a), lower=true", {"f32[2,1,1] {{{-1}}, {{9}}}"}, {"f32[2,1,1] {{{nan}}, {{3}}}"}},
      {"triangular-solve(a, b), left_side=true, lower=true", {lower, "f32[2,1] {{2}, {9}}"}, {"f32[2,1] {{1}, {2}}"}},
      {"triangular-solve(a, b), lower=true", {lower, "f32[1,2] {{4, 8}}"}, {"f32[1,2] {{1, 2}}"}},
      {"triangular-solve(a, b), left_side=true, lower=true, unit_diagonal=true, transpose_a=ADJOINT",
       {"c64[2,2] {{nan, nan}, {(0, 1), nan}}", "c64[2,1] {{1}, {2}}"}, {"c64[2,1] {{(1, 2)}, {2}}"}},
      {"fft(a), fft_type=FFT, fft_length={4}", {"c64[4] {1, 2, 3, 4}"}, {spectrum}},
      {"fft(a), fft_type=IFFT, fft_length={4}", {spectrum}, {"c64[4] {1, 2, 3, 4}"}},
      {"fft(a), fft_type=RFFT, fft_length={2,3}", {"f32[2,3] {{1, 2, 3}, {4, 5, 6}}"}, {"c64[2,2] {{21, (-3, 1.7320508)}, {-9, 0}}"}},
      {"fft(a), fft_type=IRFFT, fft_length={2,3}", {"c64[2,2] {{21, (-3, 1.7320508)}, {-9, 0}}"}, {"f32[2,3] {{1, 2, 3}, {4, 5, 6}}"}},
  }, Tolerance::kSum);
}

TEST(Interpreter, BatchNorms) {
  const std::string x = "f32[2,1] {{1}, {3}}";
  const std::string three = "(f32[2,1], f32[1], f32[1]) ";
  const std::string spec = ", epsilon=3, feature_index=1";
  ExpectResults({
      {three + "batch-norm-training(a, b, c)" + spec, {x, "f32[1] {4}", "f32[1] {10}"},
       {"f32[2,1] {{8}, {12}}", "f32[1] {2}", "f32[1] {1}"}},
      {"batch-norm-inference(a, b, c, d, d)" + spec, {x, "f32[1] {4}", "f32[1] {10}", "f32[1] {1}"}, {"f32[2,1] {{10}, {14}}"}},
      {three + "batch-norm-grad(a, b, c, d, e)" + spec, {x, "f32[1] {4}", "f32[1] {2}", "f32[1] {1}", "f32[2,1] {{0}, {8}}"},
       {"f32[2,1] {{-6}, {6}}", "f32[1] {4}", "f32[1] {8}"}},
  });
}

// The expected values are those of XLA's CPU back end.
TEST(Interpreter, RandomBitsAreXlas) {
  ExpectResults({
      {"(u64[2], u32[3,2]) rng-bit-generator(a), algorithm=rng_three_fry", {"u64[2] {1, 18446744073709551614}"},
       {"u64[2] {1, 1}",
        "u32[3,2] {{2522165384, 3844624407}, {277883032, 1381858422}, {3023415290, 2531993477}}"}},
      {"(u64[2], u8[3,3]) rng-bit-generator(a), algorithm=rng_three_fry", {"u64[2] {1, 18446744073709551614}"},
       {"u64[2] {1, 4}",
        "u8[3,3] {{136, 152, 250}, {23, 118, 133}, {114, 84, 211}}"}},
      {"(u64[2], u64[2]) rng-bit-generator(a), algorithm=rng_three_fry", {"u64[2] {1, 18446744073709551614}"},
       {"u64[2] {1, 0}",
        "u64[2] {16512536095990558856, 5935036730470049944}"}},
      {"(u64[3], u32[9]) rng-bit-generator(a), algorithm=rng_philox", {"u64[3] {1, 18446744073709551614, 7}"},
       {"u64[3] {1, 1, 8}",
        "u32[9] {774373683, 2200692909, 3019963611, 880249631, 2939814351, 3089645902, 2240701313, 4013425625, 2720442693}"}},
      {"(u64[2], u64[3]) rng-bit-generator(a), algorithm=rng_default", {"u64[2] {1, 18446744073709551614}"},
       {"u64[2] {1, 0}",
        "u64[3] {11895873176249422912, 3990657030002222355, 2799744913794548913}"}},
  });
}

TEST(Interpreter, ControlFlowAndCollectives) {
  const std::string branches = "conditional(a, b, b), branch_computations={{x = s32[] parameter(0)}, "
                               "{x = s32[] parameter(0) y = negate(x)}}";
  ExpectResults({
      {branches, {"s32[] 0", "s32[] 5"}, {"s32[] 5"}},
      {branches, {"s32[] 7", "s32[] 5"}, {"s32[] -5"}},
      {branches, {"s32[] -1", "s32[] 5"}, {"s32[] -5"}},
      {"conditional(a, b, c), true_computation={x = s32[] parameter(0)}, false_computation={x = s32[] parameter(0)}",
       {"pred[] false", "s32[] 1", "s32[] 2"}, {"s32[] 2"}},
      {"while(a), condition={x = s32[] parameter(0) n = s32[] constant(100) c = call(x, n), to_apply=lt},"
       " body={x = s32[] parameter(0) y = add(x, x)}", {"s32[] 3"}, {"s32[] 192"}},
      {"fusion(a, b), kind=kLoop, calls=isub", {"s32[] 3", "s32[] 1"}, {"s32[] 2"}},
      {"token[] after-all() s = s32[5] add-dependency(a, r) t = opt-barrier(s) u = copy(t)", {kFive}, {kFive}},
      {"(s32[5], s32[2,3]) all-reduce(a, b), replica_groups={{0}}, to_apply=iadd", {kFive, kMatrix}, {kFive, kMatrix}},
      {"all-gather(a), replica_groups=[1,1]<=[1], dimensions={0}", {kFive}, {kFive}},
      {"(s32[5]) all-to-all(a), replica_groups=mesh['x2'=1] {'x2'}", {kFive}, {kFive}},
      {"collective-permute(a), source_target_pairs={{0,0}}", {kFive}, {kFive}},
      {"collective-permute(a), source_target_pairs={}", {"s32[] 3"}, {"s32[] 0"}},
      {"replica-id() s = partition-id() t = tuple(r, s)", {}, {"u32[] 0", "u32[] 0"}},
  });
}
// clang-format on

TEST(Interpreter, NestedTuplesTravelAsLeaves) {
  const Module module = ParseOrFail(R"(main {
    unused = (s8[], s8[]) parameter(0)
    p = ((s8[], token[]), (), (s8[], s8[])) parameter(1)
    r = (s8[], (s8[], token[])) tuple(p#2#1, p#0) })");
  const std::vector<Literal> arguments = RandomArguments(module, 3, Values::kEdgeCases);
  EXPECT_TRUE(LiteralsMatch(InterpretOrFail(module, arguments), {arguments[4], arguments[2]}));
}

TEST(Interpreter, RngFollowsItsDistribution) {
  const std::vector<Literal> results = InterpretOrFail(ParseOrFail(R"(main {
    one = f32[] constant(1)  three = f32[] constant(3)  low = s32[] constant(-1)  high = s32[] constant(1)
    u = f32[4000] rng(one, three), distribution=rng_uniform
    n = f32[4000] rng(one, three), distribution=rng_normal
    i = s32[100] rng(low, high), distribution=rng_uniform
    r = tuple(u, n, i) })"));
  const std::span<const float> uniform = *results.at(0).values<float>();
  const std::span<const float> normal = *results.at(1).values<float>();
  const std::span<const int32_t> integers = *results.at(2).values<int32_t>();
  EXPECT_TRUE(std::ranges::all_of(uniform, [](float x) { return x >= 1 && x < 3; }));
  EXPECT_NEAR(std::reduce(uniform.begin(), uniform.end()) / 4000, 2, 0.05);
  EXPECT_NEAR(std::reduce(normal.begin(), normal.end()) / 4000, 1, 0.2);
  EXPECT_NEAR(std::inner_product(normal.begin(), normal.end(), normal.begin(), 0.0) / 4000, 10, 1);
  EXPECT_EQ(std::ranges::min(integers), -1);
  EXPECT_EQ(std::ranges::max(integers), 0);
}

TEST(Interpreter, SaysWhatItCannotDo) {
  const Module module =
      ParseOrFail(OneOpText(R"(f32[2] custom-call(a), custom_call_target="k")", {"f32[2]"}));
  EXPECT_THAT(Interpret(*module.entry, RandomArguments(module, 1)),
              StatusIs(absl::StatusCode::kUnimplemented, HasSubstr("custom-call")));
  EXPECT_THAT(Interpret(*module.entry, {}),
              StatusIs(absl::StatusCode::kInvalidArgument, "arguments: expected 1, got 0"));
  EXPECT_THAT(
      Interpret(*module.entry, {ParseLiteral("s8[] 1")}),
      StatusIs(absl::StatusCode::kInvalidArgument, "argument 0: expected f32[2], got s8[]"));
}

}  // namespace
}  // namespace tensord::hlo
