#include "core/plan/custom_kernel.h"

#include <gmock/gmock.h>

#include <cmath>
#include <cstring>
#include <filesystem>
#include <numeric>

#include "tensord/kernel_abi.h"
#include "tests/backends/device_test.h"
#include "tests/backends/host_array.h"
#include "tests/compiler/run.h"
#include "tests/support/scratch_folder.h"

namespace tensord::backends {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;

Shape F32(Dims dims) { return {ElementType::kF32, std::move(dims)}; }

CustomKernelSpec ExampleSpec() {
  return {.name = "k",
          .signature = "f32[*,m,n], f32[n] -> f32[*,m,2]",
          .scalars = "f32 alpha, i32 steps, u32 seed, f64 beta",
          .conditions = "n % 4 == 0, steps <= m",
          .workspace_bytes = "4 * (m + 1) * n * batch_count",
          .grid = "ceil_div(m, 2), batch_count",
          .block = "min(n, 2048), max(1, steps)",
          .shared_bytes = "n - 8 / 2"};
}

std::string ConfigWith(const std::string& more) {
  return R"({"alpha": 0.5, "steps": -3, "seed": 4000000000, "beta": 1e300)" + more + "}";
}

TensordKernelArguments BlockOf(const CustomKernelCall& call) {
  TensordKernelArguments block;
  EXPECT_EQ(call.arguments.size(), sizeof block);
  std::memcpy(&block, call.arguments.data(), sizeof block);
  return block;
}

TEST(BindCustomKernel, FillsTheArgumentBlock) {
  const CustomKernelCall call = Must(BindCustomKernel(
      ExampleSpec(), {F32({7, 5, 8}), F32({8})}, {F32({7, 5, 2})}, ConfigWith(", batch_count: 7")));
  EXPECT_EQ(call.workspace_bytes, 4 * 6 * 8 * 7);
  EXPECT_THAT(call.grid, ElementsAre(3, 7, 1));
  EXPECT_THAT(call.block, ElementsAre(8, 1, 1));
  EXPECT_EQ(call.shared_bytes, 4);
  const TensordKernelArguments block = BlockOf(call);
  EXPECT_THAT(block.tensors[0].lengths, ElementsAre(5, 8, 0, 0, 0, 0));
  EXPECT_THAT(block.tensors[0].strides, ElementsAre(8, 1, 0, 0, 0, 0));
  EXPECT_THAT(block.tensors[3].lengths, Each(0));
  EXPECT_EQ(block.scalars[0].f32, 0.5);
  EXPECT_EQ(block.scalars[1].i32, -3);
  EXPECT_EQ(block.scalars[2].u32, 4000000000);
  EXPECT_EQ(block.scalars[3].f64, 1e300);
  EXPECT_EQ(block.batch_count, 7);
  EXPECT_THAT(std::vector(block.batch_strides, block.batch_strides + 4), ElementsAre(40, 0, 10, 0));
}

TEST(BindCustomKernel, ReadsAnMlirDictionary) {
  const TensordKernelArguments block = BlockOf(Must(BindCustomKernel(
      ExampleSpec(), {F32({5, 8}), F32({8})}, {F32({5, 2})},
      "{alpha = 0x7F800000 : f32, beta = 2.500000e-01 : f64, seed = 1 : ui32, steps = 2 : i32}")));
  EXPECT_EQ(block.scalars[0].f32, INFINITY);
  EXPECT_EQ(block.scalars[3].f64, 0.25);
  EXPECT_EQ(block.batch_count, 1);
}

TEST(BindCustomKernel, RefusesWhatCouldOverrun) {
  struct BadCall {
    std::vector<Shape> operands;
    Shape result;
    std::string config;
    std::string message;
  };
  const std::vector good = {F32({5, 8}), F32({8})};
  const std::string plain = ConfigWith("");
  const int64_t huge = INT32_MAX - 3;
  for (const BadCall& bad : std::vector<BadCall>{
           {{F32({5, 8})}, F32({5, 2}), plain, "expected 2 operands, got 1"},
           {std::vector(16, F32({})), F32({}), plain, "at most 16 tensors, got 17"},
           {{F32({5, 8}), F32({4})}, F32({5, 2}), plain, "operand 1: expected f32[n] with"},
           {{F32({5, 8}), {ElementType::kF16, {8}}}, F32({5, 2}), plain, "got f16[8]"},
           {good, F32({5, 3}), plain, "result 0: expected f32[*,m,2]"},
           {good, F32({1, 5, 2}), plain, "got f32[1,5,2]"},
           {good, F32({5, 2}), ConfigWith(",batch_count:3"), "a leading dimension of 3"},
           {good, F32({2, 5, 2}), ConfigWith(",batch_count:3"), "got f32[2,5,2]"},
           {good, F32({5, 2}), ConfigWith(",batch_count:-1"), "batch_count from 0"},
           {{F32({5, 6}), F32({6})}, F32({5, 2}), plain, "expected n % 4 == 0, got"},
           {{F32({5, 2048}), F32({2048})}, F32({5, 2}), plain, "block: expected min(n, 2048)"},
           {{F32({huge, huge}), F32({huge})}, F32({huge, 2}), plain, "workspace_bytes: expected"},
           {{F32({huge + 4, 8}), F32({8})}, F32({5, 2}), plain, "sizes of at most 2147483647"},
           {good, F32({5, 2}), "", "type f32 for 'alpha', got none"},
           {good, F32({5, 2}), "{alpha:1, steps:1.5}", "type i32 for 'steps', got 1.5"},
           {good, F32({5, 2}), "{alpha:1, steps:6, seed:0, beta:0}", "expected steps <= m"},
           {good, F32({5, 2}), ConfigWith(",gamma:1"), "unknown name 'gamma'"},
           {good, F32({5, 2}), ConfigWith(",beta:1"), "'beta' is given twice"},
           {good, F32({5, 2}), "{alpha:[1]}", "expected a number at '[1]}'"}}) {
    const absl::Status status =
        BindCustomKernel(ExampleSpec(), bad.operands, {bad.result}, bad.config).status();
    EXPECT_TRUE(absl::IsInvalidArgument(status)) << bad.message;
    EXPECT_THAT(status.ToString(), testing::AllOf(HasSubstr("kernel 'k'"), HasSubstr(bad.message)));
  }
}

TEST(ValidateCustomKernel, NamesTheMistake) {
  using Spec = CustomKernelSpec;
  EXPECT_TRUE(ValidateCustomKernel({.name = "k", .signature = "-> s8[]"}).ok());
  for (const auto& [field, text, message] :
       std::vector<std::tuple<std::string Spec::*, std::string, std::string>>{
           {&Spec::name, "a b", "not a C identifier"},
           {&Spec::signature, "f33[n] -> f32[n]", "signature: expected a tensor"},
           {&Spec::signature, "f32[n]", "expected ',' or '->' at the end"},
           {&Spec::signature, "-> f32[m,n,1,1,1,1,1]", "at most 6 dimensions, got 7"},
           {&Spec::scalars, "i64 a", "scalars: expected f32, f64, i32 or u32"},
           {&Spec::scalars, "f32 n", "'n' names two things"},
           {&Spec::conditions, "alpha > 0", "conditions: unknown name 'alpha'"},
           {&Spec::grid, "1, 1, 1, 1", "grid: expected at most 3 expressions"},
           {&Spec::block, "(n", "block: expected ')'"}}) {
    Spec spec = ExampleSpec();
    spec.*field = text;
    EXPECT_THAT(ValidateCustomKernel(spec).ToString(), HasSubstr(message));
  }
}

// Each back end's library has the example's kernel.
class KernelLibraryTest : public DeviceTest {
 protected:
  void SetUp() override {
    DeviceTest::SetUp();
    if (IsSkipped()) return;
    if (GetParam() == "rocm") {
      path_ = folder_.Write("rms_norm.hsaco", FakeHipModule());
    } else {
      path_ = BuiltProgram(GetParam() == "cpu" ? "custom_kernel/rms_norm.so"
                                               : "custom_kernel/rms_norm.ptx");
    }
    if (GetParam() == "cuda" && !std::filesystem::exists(path_)) GTEST_SKIP() << "no nvcc";
  }

  std::string ErrorOpening(const std::string& backend, std::vector<std::string> paths) const {
    return OpenDevices({.backends = {backend}, .kernel_libraries = std::move(paths)})
        .status()
        .ToString();
  }

  ScratchFolder folder_;
  std::string path_;
};

TEST_P(KernelLibraryTest, RunsTheExample) {
  Reopen({.kernel_libraries = {path_}});
  ASSERT_EQ(target().custom_kernels.size(), 1);
  constexpr int64_t kWidth = 70;
  for (const int64_t rows : {0, 300}) {
    const Shape shape = F32({2, rows, kWidth});
    const int64_t bytes = shape.byte_size();
    const CustomKernelStep step{
        .call = Must(BindCustomKernel(target().custom_kernels[0], {shape, F32({kWidth})}, {shape},
                                      "{epsilon: 0.25, batch_count: 2}")),
        .tensors = {Parameter(0, bytes), Parameter(1, 4 * kWidth), Output(0, bytes)}};
    const Values x = RandomValues(shape.element_count(), 1);
    const Values gain = RandomValues(kWidth, 2);
    const Buffer y = Must(device().Allocate(bytes));
    Run(*Load({.steps = {{step}}}),
        {Upload(EncodeValues(ElementType::kF32, x)).get(),
         Upload(EncodeValues(ElementType::kF32, gain)).get()},
        {y.get()});
    Values expected;
    for (auto row = x.begin(); row != x.end(); row += kWidth) {
      const double mean = std::inner_product(row, row + kWidth, row, 0.0) / kWidth;
      for (int i = 0; i < kWidth; ++i)
        expected.push_back(row[i] * gain[i] / std::sqrt(mean + 0.25));
    }
    EXPECT_LT(RelativeError(DecodeValues(ElementType::kF32, Download<uint8_t>(y)), expected), 1e-5);
  }
}

TEST_P(KernelLibraryTest, TheExampleProgramCallsIt) {
  Reopen({.kernel_libraries = {path_}});
  const Literal x = *Literal::FromValues<float>({2, 3, 40}, std::vector<float>(240, 0.375));
  const Literal gain = *Literal::FromValues<float>({40}, std::vector<float>(40, 5));
  const std::vector<Literal> y =
      Must(RunCompiled(device(), ReadTestKernels("rms_norm.hlo"), {x, gain}));
  const std::span<const float> values = *y.at(0).values<float>();
  EXPECT_THAT(std::vector(values.begin(), values.end()),
              testing::AllOf(testing::SizeIs(240), Each(testing::FloatNear(3, 1e-5))));
}

TEST_P(KernelLibraryTest, RefusesBadLibraries) {
  EXPECT_THAT(ErrorOpening(GetParam(), {path_, path_}), HasSubstr("'rms_norm' is defined twice"));
  EXPECT_THAT(ErrorOpening("null", {path_}),
              HasSubstr("it is for the " + GetParam() + " back end"));
  EXPECT_THAT(ErrorOpening(GetParam(), {folder_.PathOf("absent")}), HasSubstr("absent': No such"));
}

TEST_P(KernelLibraryTest, RefusesAKernelThatItLacks) {
  const Step step = {CustomKernelStep{.call = {.name = "absent"}}};
  EXPECT_TRUE(
      absl::IsNotFound(device().Load(std::make_shared<Plan>(Plan{.steps = {step}})).status()));
}

INSTANTIATE_TEST_SUITE_P(All, KernelLibraryTest, testing::Values("cpu", "cuda", "rocm"),
                         BackendName);

}  // namespace
}  // namespace tensord::backends
