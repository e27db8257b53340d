// What docs/architecture.md promises of a result, on random programs and with no tolerance.
#include <gtest/gtest.h>

#include <limits>

#include "hlo/import/text/printer.h"
#include "hlo/interpreter/interpreter.h"
#include "tests/compiler/random/float_program.h"
#include "tests/compiler/random/seeds.h"
#include "tests/compiler/run.h"
#include "tests/support/literals.h"
#include "tests/support/status_matchers.h"

namespace tensord::random_programs {
namespace {

using namespace compiler::expanders;  // NOLINT(google-build-using-namespace)
using compiler::expanders::Slice;

// The default, and one other by turns.
std::vector<CompileOptions> OptionsFor(uint64_t seed) {
  const CompileOptions others[] = {{.optimization_level = 0},
                                   {.optimization_level = 1},
                                   {.optimization_level = 3},
                                   {.fusion = false}};
  return {{}, others[seed % std::size(others)]};
}

absl::StatusOr<std::vector<Literal>> RunOnDevice(const hlo::Module& module,
                                                 const std::vector<Literal>& arguments,
                                                 const CompileOptions& options) {
  backends::Device* device = TestDevice(TestDeviceName());
  if (device == nullptr) return absl::NotFoundError("there is no device " + TestDeviceName());
  return RunCompiled(*device, hlo::ToText(module), arguments, options);
}

void ExpectTheInterpretersBits(uint64_t seed) {
  FloatProgram program(seed);
  for (int64_t ops = program.dice().Between(3, 16); ops > 0; --ops) program.AddExactOp();
  const hlo::Module& module = program.Finish(program.Results());
  ASSERT_OK_AND_ASSIGN(const auto expected, hlo::Interpret(*module.entry, program.arguments()));
  for (const CompileOptions& options : OptionsFor(seed)) {
    ASSERT_OK_AND_ASSIGN(const auto actual, RunOnDevice(module, program.arguments(), options));
    EXPECT_TRUE(LiteralsMatch(actual, expected)) << hlo::ToText(module);
  }
}

TEST(Contract, ExactlyRoundedOpsGiveTheInterpretersBits) {
  ForEachSeed(60, ExpectTheInterpretersBits);
}

// These programs take the maxima of columns that hold a NaN, and are compiled at level 3.
TEST(Contract, MaximaKeepTheirNanThroughLlvmsPasses) {
  for (const uint64_t seed : {366, 442, 754}) ExpectTheInterpretersBits(seed);
}

// Ways to look at a matrix that involve no rounding. The first shows all of it. None is `z` itself,
// so that nothing forces it to be stored.
Exprs ViewsOf(Expr z) {
  const auto below_maximum = [&](int64_t axis) {
    const Expr largest =
        Reduce(z, {axis}, Opcode::kMaximum, -std::numeric_limits<double>::infinity());
    return Broadcast(largest, z.dims(), {1 - axis}) - z < 0;
  };
  const Expr last_row = Unstack(z, 0, z.dim(0) - 1);
  return {Transpose(z, {1, 0}),
          Unstack(last_row, 0, 0),
          Convert(Reverse(last_row, 0), ElementType::kF64),
          Reduce(z, {0}, Opcode::kMinimum, std::numeric_limits<double>::infinity()),
          Unary(Opcode::kIsFinite, Slice(z, 1, 1, z.dim(1))),
          below_maximum(0),
          below_maximum(1)};
}

// What ViewsOf must give, if the first of them is `transposed`.
absl::StatusOr<std::vector<Literal>> ViewsThatAgreeWith(const Literal& transposed) {
  hlo::Module module;
  Builder b(module, "views");
  const Expr z = Transpose({&b, b.Parameter(transposed.shape())}, {1, 0});
  return hlo::Interpret(*b.Finish(b.Tuple(Unwrap(ViewsOf(z)))), {transposed});
}

TEST(Contract, EveryUserSeesTheSameValue) {
  ForEachSeed(40, [](uint64_t seed) {
    FloatProgram program(seed);
    for (int64_t ops = program.dice().Between(1, 6); ops > 0; --ops) program.AddInexactOp();
    const hlo::Module& module = program.Finish(ViewsOf(program.Newest()));
    for (const CompileOptions& options : OptionsFor(seed)) {
      ASSERT_OK_AND_ASSIGN(const auto actual, RunOnDevice(module, program.arguments(), options));
      ASSERT_OK_AND_ASSIGN(const auto expected, ViewsThatAgreeWith(actual[0]));
      EXPECT_TRUE(LiteralsMatch(actual, expected)) << hlo::ToText(module);
    }
  });
}

}  // namespace
}  // namespace tensord::random_programs
