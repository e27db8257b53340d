// Finding libdevice and ocml.bc, and writing the PTX that the driver reads.
#include <absl/strings/str_join.h>
#include <gmock/gmock.h>

#include <cstdlib>

#include "compiler/compiler.h"
#include "core/plan/gpu_toolkits.h"
#include "tests/backends/device_test.h"
#include "tests/backends/own_process.h"
#include "tests/support/scratch_folder.h"

namespace tensord::backends {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

constexpr char kNeedsMathLibrary[] = "ENTRY e { x = f64[8] parameter(0) ROOT y = f64[8] sine(x) }";

std::string Install(const ScratchFolder& root, const std::string& path,
                    const std::string& bytes = "") {
  std::filesystem::create_directories(std::filesystem::path(root.PathOf(path)).parent_path());
  return root.Write(path, bytes);
}

// LLVM bitcode that has only the block that names its producer.
std::string BitcodeFrom(const std::string& producer) {
  std::string bytes;
  int bit_count = 0;
  const auto put = [&](uint32_t value, int bits) {
    for (int i = 0; i < bits; ++i, ++bit_count) {
      if (bit_count % 8 == 0) bytes.push_back(0);
      bytes.back() = static_cast<char>(bytes.back() | (value >> i & 1) << bit_count % 8);
    }
  };
  const auto align = [&] { put(0, -bit_count & 31); };
  put(0xdec04342, 32);  // The magic number.
  put(1, 2);            // Enter block 13, whose codes have 5 bits.
  put(13, 8);
  put(5, 4);
  align();
  put(0, 32);  // The block's length, which a reader that enters it does not need.
  put(3, 5);   // Record 1, of numbers in groups of 5 bits and a bit that says "more".
  put(1, 6);
  put(producer.size(), 6);
  for (const char letter : producer) put((letter & 31) | 32 | letter >> 5 << 6, 12);
  put(0, 5);  // The block ends.
  align();
  return bytes;
}

TEST(ToolkitFiles, VersionsCompareAsNumbers) {
  const ScratchFolder root;
  for (const char* name : {"cuda-9.2", "cuda-12.10", "cuda-12.9"}) Install(root, name);
  EXPECT_THAT(
      FindFiles({root.PathOf("none"), root.PathOf("cuda-*")}),
      ElementsAre(root.PathOf("cuda-12.10"), root.PathOf("cuda-12.9"), root.PathOf("cuda-9.2")));
}

TEST(ToolkitFiles, LibdeviceIsFoundThroughVariablesAndInWheels) {
  InOwnProcess([] {
    const ScratchFolder root;
    const std::string file = "/nvvm/libdevice/libdevice.10.bc";
    const std::string in_home = Install(root, "home [1]" + file);
    const std::string in_path = Install(root, "path" + file);
    const std::string wheels = "venv/lib/python3.12/site-packages/nvidia/";
    const std::string in_wheel = Install(root, wheels + "cuda_nvcc" + file);
    const std::string library = Install(root, wheels + "cudnn/lib/libcudnn.so.9");
    Install(root, "venv/bin/python");
    setenv("CUDA_HOME", root.PathOf("home [1]").c_str(), 1);
    setenv("CUDA_PATH", root.PathOf("path").c_str(), 1);
    setenv("PATH", ("/nowhere:" + root.PathOf("venv/bin")).c_str(), 1);
    const std::vector<std::string> found = FindLibdevice();
    ASSERT_GE(found.size(), 3);
    EXPECT_THAT(std::span(found).first(2), ElementsAre(in_home, in_path));
    EXPECT_TRUE(std::ranges::any_of(found, [&](const std::string& path) {
      return std::filesystem::equivalent(path, in_wheel);
    }));
    EXPECT_TRUE(std::filesystem::equivalent(FindCudaLibraries("libcudnn.so.9").back(), library));
    // The compiler takes the first, which is empty here.
    const auto plan =
        compiler::Compile({.program = kNeedsMathLibrary, .target = Must(TargetNamed("sm_90"))});
    EXPECT_THAT(plan.status().ToString(), HasSubstr(in_home));
  });
}

TEST(ToolkitFiles, AnOcmlThatIsTooNewSaysWhatToInstall) {
  const ScratchFolder root;
  Install(root, "ocml.bc", BitcodeFrom("LLVM100.0.0git"));
  Target target = Must(TargetNamed("gfx942"));
  target.device_library_path = root.path();
  EXPECT_THAT(
      compiler::Compile({.program = kNeedsMathLibrary, .target = target}).status().ToString(),
      AllOf(HasSubstr("ocml.bc was written by LLVM 100"), HasSubstr("rocm-device-libs")));
}

TEST(ToolkitFiles, AnOcmlThatIsTooNewIsPassedOver) {
  const compiler::Job job = {.program = kNeedsMathLibrary, .target = Must(TargetNamed("gfx942"))};
  if (FindOcml().empty()) GTEST_SKIP() << "this machine has no ocml.bc";
  InOwnProcess([&] {
    const ScratchFolder root;
    const std::string too_new =
        Install(root, "amdgcn/bitcode/ocml.bc", BitcodeFrom("LLVM20.0.0git"));
    setenv("ROCM_PATH", root.path().c_str(), 1);
    EXPECT_EQ(FindOcml().front(), too_new);
    EXPECT_EQ(compiler::Compile(job).status(), absl::OkStatus());
  });
}

TEST(ToolkitFiles, PtxForAnOldDriverHasNoNewerInstruction) {
  compiler::Job job = {.program = R"(
    sum { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT r = f32[] add(a, b) }
    ENTRY e {
      x = f32[512,64] parameter(0)  i = s32[4096,1] parameter(1)  u = f32[4096,64] parameter(2)
      ROOT s = f32[512,64] scatter(x, i, u), update_window_dims={1}, inserted_window_dims={0},
        scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=sum
    })",
                       .target = Must(TargetNamed("sm_90"))};
  const auto ptx = [&] { return absl::StrJoin(Must(compiler::Compile(job)).code, ""); };
  EXPECT_THAT(ptx(), AllOf(HasSubstr(".version 8.1"), HasSubstr("red.global.add.v4")));
  job.target.ptx_version = PtxVersionFor(90, 12000);
  EXPECT_THAT(ptx(), AllOf(HasSubstr(".version 8.0"), Not(HasSubstr("red.global.add.v"))));
}

}  // namespace
}  // namespace tensord::backends
