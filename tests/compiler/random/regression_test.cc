// The smallest forms of random programs that compiled wrongly.
#include <absl/strings/str_cat.h>
#include <absl/strings/substitute.h>
#include <gtest/gtest.h>

#include "tests/compiler/run.h"
#include "tests/support/programs.h"
#include "tests/support/status_matchers.h"

namespace tensord {
namespace {

constexpr char kAdd[] =
    "add { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT r = f32[] add(a, b) }\n";

void ExpectCompilesCorrectly(const std::string& entry) {
  const std::string program = absl::StrCat(kAdd, "ENTRY e { ", entry, " }");
  const hlo::Module module = ParseOrFail(program);
  const std::vector<Literal> arguments = RandomArguments(module, 1);
  backends::Device* device = TestDevice(TestDeviceName());
  ASSERT_NE(device, nullptr);
  for (const bool fusion : {true, false}) {
    ASSERT_OK_AND_ASSIGN(const auto results,
                         RunCompiled(*device, program, arguments, {.fusion = fusion}));
    EXPECT_TRUE(LiteralsMatch(results, InterpretOrFail(module, arguments), Tolerance::kSum));
  }
}

TEST(Regression, ScatterWhoseWindowsRunAlongTheFirstAxis) {
  ExpectCompilesCorrectly(R"(
    x = f32[9,6] parameter(0)  i = s32[20] parameter(1)  u = f32[20,9] parameter(2)
    ROOT r = f32[9,6] scatter(x, i, u), update_window_dims={1}, inserted_window_dims={1},
      scatter_dims_to_operand_dims={1}, index_vector_dim=1, to_apply=add)");
}

TEST(Regression, RowSumsOfWhichOneIsAlsoUsedEverywhere) {
  ExpectCompilesCorrectly(R"(
    x = f32[133,32] parameter(0)  zero = f32[] constant(0)
    sums = f32[133] reduce(x, zero), dimensions={1}, to_apply=add
    own = f32[133,32] broadcast(sums), dimensions={0}
    sliced = f32[1] slice(sums), slice={[0:1]}  first = f32[] reshape(sliced)
    shared = f32[133,32] broadcast(first), dimensions={}
    ROOT r = f32[133,32] subtract(own, shared))");
}

TEST(Regression, ScatterOfOneSlicedScalar) {
  ExpectCompilesCorrectly(R"(
    x = f32[9] parameter(0)  i = s32[1] parameter(1)  v = f32[] parameter(2)
    u = f32[] dynamic-slice(v), dynamic_slice_sizes={}
    ROOT r = f32[9] scatter(x, i, u), update_window_dims={}, inserted_window_dims={0},
      scatter_dims_to_operand_dims={0}, index_vector_dim=0, unique_indices=true, to_apply=add)");
}

// Their accumulators are padded where they pass from one block to the next.
TEST(Regression, ProductsWhoseRowsFillPartOfARegister) {
  for (const int columns : {9, 14, 17, 30, 47}) {
    ExpectCompilesCorrectly(absl::Substitute(R"(
      a = f32[3,13,11] parameter(0)  b = f32[3,11,$0] parameter(1)
      ROOT r = f32[3,13,$0] dot(a, b), lhs_batch_dims={0}, lhs_contracting_dims={2},
        rhs_batch_dims={0}, rhs_contracting_dims={1})",
                                             columns));
  }
}

// Hopper has an instruction for the extreme of three integers.
TEST(Regression, ExtremesOfNegatedIntegers) {
  for (const std::string type : {"s8", "u8", "s16", "u16", "s32", "u32", "s64"}) {
    for (const std::string extreme : {"maximum", "minimum"}) {
      ExpectCompilesCorrectly(absl::Substitute(R"(
        x = $0[64] parameter(0)  y = $0[64] parameter(1)  z = $0[64] parameter(2)
        a = $0[64] negate(x)  b = $0[64] negate(y)  c = $0[64] negate(z)
        d = $0[64] $1(a, b)  ROOT r = $0[64] $1(d, c))",
                                               type, extreme));
    }
  }
}

}  // namespace
}  // namespace tensord
