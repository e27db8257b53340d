// Large products of s8 with random epilogues.
#include <gtest/gtest.h>

#include "compiler/compiler.h"
#include "hlo/builder/builder.h"
#include "hlo/import/text/printer.h"
#include "tests/compiler/random/dice.h"
#include "tests/compiler/random/seeds.h"
#include "tests/compiler/run.h"
#include "tests/support/literals.h"
#include "tests/support/programs.h"
#include "tests/support/status_matchers.h"

namespace tensord::random_programs {
namespace {

// With `near_miss`, the rows of the result are not aligned.
hlo::Module RandomInt8Product(uint64_t seed, bool near_miss) {
  using enum ElementType;
  Dice dice(seed);
  hlo::Module module;
  hlo::Builder b(module, "main");
  const Dims dims = {dice.Between(1500, 1700), 16 * dice.Between(96, 110) + (near_miss ? 2 : 0)};
  const int64_t depth = dice.OneOf({16, 128, 400, 1024});
  const bool along_depth = dice.Percent(60);
  const hlo::Op left = b.Parameter({kS8, {dims[0], depth}});
  const hlo::Op right =
      b.Parameter({kS8, along_depth ? Dims{dims[1], depth} : Dims{depth, dims[1]}});
  hlo::Op x = b.MakeWithShape(
      hlo::Opcode::kDot, {kS32, dims}, {left, right},
      hlo::DotSpec{.lhs_contracting = {1}, .rhs_contracting = {along_depth ? 1 : 0}});
  x = b.Multiply(b.Convert(x, kF32), b.Splat(kF32, 1.0 / 1024, dims));
  for (const int64_t axis : {0, 1}) {
    if (dice.Percent(60))
      x = b.Multiply(x, b.Broadcast(b.Parameter({kF32, {dims[axis]}}), dims, {axis}));
  }
  x = b.Convert(x, dice.OneOf({kBF16, kBF16, kF16, kF32, kS8}));
  if (dice.Percent(30)) x = b.Make(hlo::Opcode::kMaximum, {x, b.Parameter(x->shape)});
  module.entry = b.Finish(x);
  return module;
}

TEST(RandomInt8Products, NeverStoreTheirSums) {
  Target target = *TargetNamed("sm_90");
  target.gemm_types = {ElementType::kS8};
  ForEachSeed(4, [&](uint64_t seed) {
    const bool near_miss = seed % 4 == 0;
    const std::string program = hlo::ToText(RandomInt8Product(seed, near_miss));
    ASSERT_OK_AND_ASSIGN(const Plan plan,
                         compiler::Compile({.program = program, .target = target}));
    EXPECT_EQ(plan.scratch_bytes > 4 << 20, near_miss) << program;
  });
}

TEST(RandomInt8Products, AgreeWithUnfusedCode) {
  backends::Device* device = TestDevice(TestDeviceName());
  ASSERT_NE(device, nullptr);
  ForEachSeed(2, [&](uint64_t seed) {
    const hlo::Module module = RandomInt8Product(seed, false);
    const std::string text = hlo::ToText(module);
    std::vector<Literal> arguments = RandomArguments(module, seed);
    Dice dice(seed);
    for (const int i : {0, 1}) {
      for (std::byte& byte : arguments[i].mutable_bytes())
        byte = static_cast<std::byte>(dice.Bits());
    }
    CompileOptions options;
    if (seed % 3 == 0) options.backend_options["wgmma"] = "false";
    ASSERT_OK_AND_ASSIGN(const auto expected,
                         RunCompiled(*device, text, arguments, {.fusion = false}));
    ASSERT_OK_AND_ASSIGN(const auto actual, RunCompiled(*device, text, arguments, options));
    EXPECT_TRUE(LiteralsMatch(actual, expected, Tolerance::kExact)) << text;
  });
}

}  // namespace
}  // namespace tensord::random_programs
