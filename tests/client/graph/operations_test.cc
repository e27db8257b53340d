// Creation, reductions, sorting, indexing and joining.
#include <cmath>

#include "tests/client/graph/fixture.h"
#include "tests/support/scratch_folder.h"

namespace tensord {
namespace {

using OperationsTest = TensorTest;

constexpr char kMatrix[] = "s32[2,3] {{3, 1, 3}, {-2, 5, 4}}";

TEST_F(OperationsTest, TensorsComeFromHostData) {
  EXPECT_HOLDS(array({1, 2, 3}), "s32[3] {1, 2, 3}");
  EXPECT_HOLDS(array({{1, 2.5}, {3, 4}}), "f32[2,2] {{1, 2.5}, {3, 4}}");
  EXPECT_HOLDS(array({true, false}, {2, 1}, client_), "pred[2,1] {{1}, {0}}");
  const std::vector<uint8_t> bytes = {1, 2, 3, 4};
  EXPECT_HOLDS(array(bytes, {2, 2}), "u8[2,2] {{1, 2}, {3, 4}}");
  HostArray odd = Borrow(bytes, {2});
  odd.view = Must(SlicedView(StridedView::Of(Shape(u8, {4})), 0, {.step = -2}));
  EXPECT_HOLDS(array(odd), "u8[2] {4, 2}");
  EXPECT_HOLDS(array(odd, client_), "u8[2] {4, 2}");
  EXPECT_REFUSED(array({1, 2, 3}, {2, 2}), "s32[2,2] has 4 elements, got 3 numbers");
  EXPECT_REFUSED(array({{1, 2}, {3, 4, 5}}), "the first row has 2 numbers, and another 3");
  EXPECT_REFUSED(array(bytes, {3}), "array: ");
}

TEST_F(OperationsTest, TensorsAreFilledAndCounted) {
  EXPECT_HOLDS(zeros({2}, s8), "s8[2] {0, 0}");
  EXPECT_HOLDS(full({2, 2}, array({1.5, 2})), "f32[2,2] {{1.5, 2}, {1.5, 2}}");
  EXPECT_HOLDS(full_like(Given(kMatrix), 7.9)[0], "s32[3] {7, 7, 7}");
  EXPECT_HOLDS(eye(2), "f32[2,2] {{1, 0}, {0, 1}}");
  EXPECT_HOLDS(arange(3), "s32[3] {0, 1, 2}");
  EXPECT_HOLDS(arange(5, 0, -2, f64), "f64[3] {5, 3, 1}");
  EXPECT_HOLDS(arange(0, 1, 0.3), "f32[4] {0, 0.3, 0.6, 0.9}");
  EXPECT_EQ(arange(0, 1, 0.1).size(), 10);
  EXPECT_HOLDS(arange(3, 1), "s32[0] {}");
  EXPECT_HOLDS(astype(array({-1.7, 300.0}), u8), "u8[2] {0, 255}");
  EXPECT_REFUSED(arange(0, 3, 0), "arange: steps of 0");
  EXPECT_REFUSED(zeros({2, -1}), "zeros: shape f32[2,-1] has a negative size");
  EXPECT_REFUSED(ones({1 << 30, 1 << 30, 4}), "larger than 2^60 bytes");
  EXPECT_REFUSED(astype(ones({1}), static_cast<ElementType>(99)), "unknown element type");
}

TEST_F(OperationsTest, RandomNumbersFollowTheirSeedAndDistribution) {
  constexpr int64_t kCount = 100'001;
  const auto number = [](const Tensor& x) { return Must(x.Item<double>()); };
  for (const ElementType type : {f32, f64, bf16}) {
    const Tensor flat = astype(uniform({kCount}, 1, type), f64);
    EXPECT_GE(number(min(flat)), 0);
    EXPECT_LT(number(max(flat)), 1);
    EXPECT_NEAR(number(mean(flat)), 0.5, 0.006);
    const Tensor bell = astype(normal({kCount}, 1, type), f64);
    EXPECT_NEAR(number(mean(bell)), 0, 0.015);
    EXPECT_NEAR(number(var(bell)), 1, 0.02);
    EXPECT_NEAR(number(mean(abs(bell) < 1)), 0.6827, 0.008);
    EXPECT_NEAR(number(mean(bell * (flat - 0.5))), 0, 0.005);
  }
  EXPECT_EQ(Numbers(uniform({5}, 7)), Numbers(uniform({5}, scalar(7), f32, {client_, "cpu:1"})));
  // The back ends' logarithms differ in their last bits.
  EXPECT_THAT(Numbers(normal({5}, 7)),
              testing::Pointwise(testing::DoubleNear(1e-5),
                                 Numbers(normal({5}, scalar(7), f32, {client_, "cpu:1"}))));
  EXPECT_NE(Numbers(normal({5}, 7)), Numbers(normal({5}, -7)));
  EXPECT_REFUSED(uniform({2}, 0.5), "uniform: the seed must be one integer");
  EXPECT_REFUSED(normal({2}, 1, s32), "normal: expected f16, bf16, f32 or f64, got s32");
}

TEST_F(OperationsTest, ReductionsTakeAnyAxes) {
  const Tensor x = Given(kMatrix);
  EXPECT_HOLDS(sum(x), "s32[] 14");
  EXPECT_HOLDS(sum(x, -1, true), "s32[2,1] {{7}, {7}}");
  EXPECT_HOLDS(sum(x, Dims{}), kMatrix);
  EXPECT_HOLDS(prod(x, 0), "s32[3] {-6, 5, 12}");
  EXPECT_HOLDS(mean(x, {0}), "f32[3] {0.5, 3, 3.5}");
  EXPECT_HOLDS(var(x, 0), "f32[3] {6.25, 4, 0.25}");
  EXPECT_HOLDS(min(x, 1), "s32[2] {1, -2}");
  EXPECT_HOLDS(max(-x - 9, {1, 0}), "s32[] -7");
  EXPECT_HOLDS(argmax(x, 1), "s32[2] {0, 1}");
  EXPECT_HOLDS(argmin(x), "s32[] 3");
  EXPECT_HOLDS(all(x > 0, 1), "pred[2] {1, 0}");
  EXPECT_HOLDS(any(x > 4, 1), "pred[2] {0, 1}");
  EXPECT_HOLDS(logsumexp(array({{1000, 1000}, {-INFINITY, -INFINITY}}), 1),
               "f32[2] {1000.693147, -inf}");
  EXPECT_HOLDS(sum(reshape(arange(256), Dims(8, 2)), {0, 1, 2, 4, 5, 6, -1}),
               "s32[2] {15296, 17344}");
  EXPECT_HOLDS(argmax(reshape(arange(12) % 7, {2, 3, 2}), {0, 2}), "s32[3] {2, 1, 1}");
  EXPECT_REFUSED(sum(x, 2), "sum of s32[2,3]: axis 2 is out of range for rank 2");
  EXPECT_REFUSED(mean(x, {1, -1}), "mean of s32[2,3]: axis 1 is repeated");
}

TEST_F(OperationsTest, ReductionsAtTheEdges) {
  const Tensor none = zeros({2, 0});
  EXPECT_HOLDS(sum(none, 1), "f32[2] {0, 0}");
  EXPECT_HOLDS(prod(none), "f32[] 1");
  EXPECT_HOLDS(mean(none), "f32[] nan");
  EXPECT_HOLDS(max(none, 0), "f32[0] {}");
  EXPECT_HOLDS(softmax(none), "f32[2,0] {}");
  EXPECT_REFUSED(max(none, 1), "max of f32[2,0]: there is no element to choose");
  EXPECT_REFUSED(argmin(none), "argmin of f32[2,0]: there is no element to choose");
  const Tensor odd = Given("f32[2,4] {{1, nan, 9, nan}, {-inf, -inf, -inf, -inf}}");
  EXPECT_HOLDS(max(odd, 1), "f32[2] {nan, -inf}");
  EXPECT_HOLDS(argmax(odd, 1), "s32[2] {1, 0}");
  EXPECT_HOLDS(argmin(odd, 1), "s32[2] {1, 0}");
  EXPECT_HOLDS(sum(ones({300}, u8)), "u32[] 300");
  EXPECT_HOLDS(sum(ones({4096}, bf16)), "bf16[] 4096");
  EXPECT_HOLDS(mean(full({4096}, 100, f16)), "f16[] 100");
  EXPECT_HOLDS(argmax(array({false, true, true})), "s32[] 1");
}

TEST_F(OperationsTest, RunningSums) {
  const Tensor x = Given(kMatrix);
  EXPECT_HOLDS(cumsum(x), "s32[6] {3, 4, 7, 5, 10, 14}");
  EXPECT_HOLDS(cumsum(x, 0), "s32[2,3] {{3, 1, 3}, {1, 6, 7}}");
  EXPECT_HOLDS(cumsum(x, -1, true), "s32[2,3] {{7, 4, 3}, {7, 9, 4}}");
  EXPECT_HOLDS(all(cumsum(ones({1000}, pred)) == arange(1, 1001)), "pred[] 1");
}

TEST_F(OperationsTest, SortsAreStableWithNansLast) {
  const Tensor x = Given("f32[6] {2, -nan, 0, -0, -inf, 2}");
  EXPECT_HOLDS(sort(x), "f32[6] {-inf, 0, 0, 2, 2, nan}");
  EXPECT_HOLDS(argsort(x), "s32[6] {4, 2, 3, 0, 5, 1}");
  EXPECT_HOLDS(sort(Given(kMatrix), 0), "s32[2,3] {{-2, 1, 3}, {3, 5, 4}}");
  const auto [values, indices] = top_k(Given(kMatrix), 2);
  EXPECT_HOLDS(values, "s32[2,2] {{3, 3}, {5, 4}}");
  EXPECT_HOLDS(indices, "s32[2,2] {{0, 2}, {1, 2}}");
  EXPECT_HOLDS(top_k(Given(kMatrix), 1, 0).values, "s32[1,3] {{3, 5, 4}}");
  EXPECT_HOLDS(top_k(x, 0).values, "f32[0] {}");
  EXPECT_REFUSED(top_k(x, 7).indices, "top_k of f32[6]: k must be from 0 to 6, got 7");
  EXPECT_REFUSED(sort(scalar(1)), "axis -1 is out of range for rank 0");
}

TEST_F(OperationsTest, TakeWrapsAndClamps) {
  const Tensor x = Given(kMatrix);
  EXPECT_HOLDS(take(x, array({-1, 0, 99, -99})), "s32[4] {4, 3, 4, 3}");
  EXPECT_HOLDS(take(x, array({{2, 1}, {0, 0}}), 1),
               "s32[2,2,2] {{{3, 1}, {3, 3}}, {{4, 5}, {-2, -2}}}");
  EXPECT_HOLDS(take(x, scalar(1, u8), 0), "s32[3] {-2, 5, 4}");
  EXPECT_HOLDS(take(x, scalar(~uint64_t{0}, u64)), "s32[] 4");
  EXPECT_HOLDS(take_along_axis(x, array({1, -1}, {2, 1})), "s32[2,1] {{1}, {4}}");
  EXPECT_HOLDS(take_along_axis(x, array({1, 0}, {1, 2})), "s32[2,2] {{1, 3}, {5, -2}}");
  EXPECT_REFUSED(take(x, ones({1})), "take of s32[2,3] and f32[1]: the indices must be integers");
  EXPECT_REFUSED(take(zeros({0}), array({0})), "nothing to take");
}

TEST_F(OperationsTest, JoinsAndPads) {
  const Tensor x = Given(kMatrix);
  EXPECT_HOLDS(concatenate({x, zeros({2, 0}), full({2, 1}, 0.5)}, -1),
               "f32[2,4] {{3, 1, 3, 0.5}, {-2, 5, 4, 0.5}}");
  EXPECT_HOLDS(stack({x[0], x[1]}, 1), "s32[3,2] {{3, -2}, {1, 5}, {3, 4}}");
  EXPECT_HOLDS(pad(x, {{1, 0}, {0, 1}}, 9), "s32[3,4] {{9, 9, 9, 9}, {3, 1, 3, 9}, {-2, 5, 4, 9}}");
  EXPECT_HOLDS(pad(zeros({0}), {{1, 1}}, 2), "f32[2] {2, 2}");
  EXPECT_REFUSED(concatenate({x, ones({3, 2})}), "concatenate of s32[2,3] and f32[3,2]: the sizes");
  EXPECT_REFUSED(concatenate({}), "at least one tensor");
  EXPECT_REFUSED(stack({x, x[0]}), "stack of s32[2,3] and s32[3]: the sizes must be equal");
  EXPECT_REFUSED(pad(x, {{-1, 0}}), "widths must be from 0");
}

TEST_F(OperationsTest, WindowsAreReadAndReplaced) {
  const Tensor x = Given(kMatrix);
  EXPECT_HOLDS(slice_update(x, array({8, 9}), {1, -2}), "s32[2,3] {{3, 1, 3}, {-2, 8, 9}}");
  EXPECT_HOLDS(slice_update(x, 0, {1}), "s32[2,3] {{3, 1, 3}, {0, 5, 4}}");
  EXPECT_HOLDS(slice_update(x, zeros({2, 2}), {0, scalar(5)}), "s32[2,3] {{3, 0, 0}, {-2, 0, 0}}");
  EXPECT_HOLDS(dynamic_slice(x, {scalar(-1), 1}, {1, 2}), "s32[1,2] {{5, 4}}");
  EXPECT_HOLDS(x, kMatrix);
  EXPECT_REFUSED(slice_update(x, zeros({2}), {0, 2}),
                 "slice_update of s32[2,3] and f32[2]: 2 elements from 2 do not fit axis 1");
  EXPECT_REFUSED(slice_update(x, zeros({4}), {}), "a window of sizes [1,4] does not fit");
  EXPECT_REFUSED(dynamic_slice(x, {0.5}, {1, 1}), "the start for axis 0 must be one integer");
}

TEST_F(OperationsTest, FilesKeepTensors) {
  const ScratchFolder folder;
  const Tensor x = transpose(Given(kMatrix)) + 1;
  constexpr char kExpected[] = "s32[3,2] {{4, -1}, {2, 6}, {4, 5}}";
  ASSERT_OK(save(folder.PathOf("x.npy"), x));
  EXPECT_HOLDS(load(folder.PathOf("x.npy")), kExpected);
  for (const char* name : {"both.npz", "both.safetensors"}) {
    ASSERT_OK(save_tensors(folder.PathOf(name), {{"x", x}, {"y", ones({1}, f16)}}));
    EXPECT_EQ(folder.Read(name).starts_with("PK"), std::string(name).ends_with("npz"));
    const NamedTensors both = Must(load_tensors(folder.PathOf(name), {client_, "cpu:1"}));
    EXPECT_HOLDS(both.at("x"), kExpected);
    EXPECT_EQ(both.at("y").device(), "cpu:1");
  }
  ASSERT_OK(save(folder.PathOf("f8.npy"), full({1}, 3, ElementType::kF8E4M3FN)));
  EXPECT_HOLDS(load(folder.PathOf("f8.npy"), {}, ElementType::kF8E4M3FN), "f8e4m3fn[1] {3}");
  EXPECT_REFUSED(load(folder.PathOf("absent.npy")) * 2, "absent.npy");
}

}  // namespace
}  // namespace tensord
