#include "tests/backends/device_test.h"
#include "tests/compiler/run.h"
#include "tests/support/programs.h"

namespace tensord::backends {
namespace {

// Kernels, a library's product and a loop, which pass values to each other.
constexpr const char* kRecurrence = R"(
body {
  state = (s32[], f32[48,64], f32[64,64]) parameter(0)
  i = s32[] get-tuple-element(state), index=0
  h = f32[48,64] get-tuple-element(state), index=1
  w = f32[64,64] get-tuple-element(state), index=2
  one = s32[] constant(1)
  next = s32[] add(i, one)
  product = f32[48,64] dot(h, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}
  tenth = f32[] constant(0.1)
  tenths = f32[48,64] broadcast(tenth), dimensions={}
  scaled = f32[48,64] multiply(product, tenths)
  wave = f32[48,64] cosine(scaled)
  ROOT out = (s32[], f32[48,64], f32[64,64]) tuple(next, wave, w)
}
condition {
  state = (s32[], f32[48,64], f32[64,64]) parameter(0)
  i = s32[] get-tuple-element(state), index=0
  limit = s32[] constant(5)
  ROOT more = pred[] compare(i, limit), direction=LT
}
ENTRY main {
  h = f32[48,64] parameter(0)
  w = f32[64,64] parameter(1)
  zero = s32[] constant(0)
  start = (s32[], f32[48,64], f32[64,64]) tuple(zero, h, w)
  end = (s32[], f32[48,64], f32[64,64]) while(start), condition=condition, body=body
  ROOT result = f32[48,64] get-tuple-element(end), index=1
})";

TEST_P(DeviceTest, RunsWhatTheCompilerMakes) {
  if (GetParam() == "rocm") GTEST_SKIP() << "the fake HIP library cannot run AMD code";
  const hlo::Module module = ParseOrFail(kRecurrence);
  const std::vector<Literal> arguments = RandomArguments(module, 1);
  const std::vector<Literal> expected = InterpretOrFail(module, arguments);
  for (const char* libraries : {"true", "false"}) {
    const CompileOptions options{.backend_options = {{"vendor_libraries", libraries}}};
    EXPECT_TRUE(LiteralsMatch(Must(RunCompiled(device(), kRecurrence, arguments, options)),
                              expected, Tolerance::kSum));
  }
}

}  // namespace
}  // namespace tensord::backends
