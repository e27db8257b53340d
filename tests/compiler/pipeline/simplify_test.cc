#include "compiler/passes/passes.h"
#include "hlo/import/text/printer.h"
#include "tests/compiler/pipeline/helpers.h"

namespace tensord::compiler {
namespace {

struct Rewriting {
  const char* name;
  const char* before;
  const char* after;  // Null if nothing may change.
};

constexpr Rewriting kRewritings[] = {
    {"NegateTwice", "p = f32[4] parameter(0) n = f32[4] negate(p) ROOT r = f32[4] negate(n)",
     "ROOT p = f32[4] parameter(0)"},
    {"AddIntegerZero", "p = s32[] parameter(0) z = s32[] constant(0) ROOT r = s32[] add(z, p)",
     "ROOT p = s32[] parameter(0)"},
    {"AddFloatZeroChangesMinusZero",
     "p = f32[] parameter(0) z = f32[] constant(0) ROOT r = f32[] add(p, z)", nullptr},
    {"SubtractFromZero",
     "p = s32[] parameter(0) z = s32[] constant(0) ROOT r = s32[] subtract(z, p)", nullptr},
    {"AndOneMasksAnInteger",
     "p = s32[] parameter(0) o = s32[] constant(1) ROOT r = s32[] and(p, o)", nullptr},
    {"ConvertThereAndBack",
     "p = bf16[] parameter(0) w = f32[] convert(p) ROOT r = bf16[] convert(w)",
     "ROOT p = bf16[] parameter(0)"},
    {"ConvertThatRounds", "p = f32[] parameter(0) n = bf16[] convert(p) ROOT r = f32[] convert(n)",
     nullptr},
    {"DivideByConstant",
     "p = f32[] parameter(0) c = f32[] constant(41) ROOT r = f32[] divide(p, c)", nullptr},
    {"DivideByZero", "p = f32[] parameter(0) c = f32[] constant(0) ROOT r = f32[] divide(p, c)",
     nullptr},
    {"FoldConstants", "a = s32[] constant(6) b = s32[] constant(7) ROOT r = s32[] multiply(a, b)",
     "ROOT r = s32[] constant(42)"},
    {"MergeEqualInstructions",
     "p = f32[] parameter(0) a = f32[] sine(p) b = f32[] sine(p) ROOT r = f32[] add(a, b)",
     "p = f32[] parameter(0) a = f32[] sine(p) ROOT r = f32[] add(a, a)"},
    {"ZerosOfTwoSignsDiffer",
     "a = f32[] constant(0) b = f32[] constant(-0) ROOT r = (f32[], f32[]) tuple(a, b)", nullptr},
    {"BroadcastAsJaxWritesIt",
     R"(p = f32[3] parameter(0) a = f32[1,3] reshape(p) b = f32[1,3] broadcast(a), dimensions={0,1}
        c = f32[3] reshape(b) ROOT r = f32[2,3] broadcast(c), dimensions={1})",
     "p = f32[3] parameter(0) ROOT r = f32[2,3] broadcast(p), dimensions={1}"},
    {"ComputeBeforeBroadcasting",
     "p = f32[3] parameter(0) b = f32[2,3] broadcast(p), dimensions={1} ROOT r = f32[2,3] sine(b)",
     "p = f32[3] parameter(0) s = f32[3] sine(p) ROOT r = f32[2,3] broadcast(s), dimensions={1}"},
    {"TransposeTwice",
     R"(p = f32[2,3] parameter(0) t = f32[3,2] transpose(p), dimensions={1,0}
        ROOT r = f32[2,3] transpose(t), dimensions={1,0})",
     "ROOT p = f32[2,3] parameter(0)"},
    {"SliceOfSlice",
     "p = f32[20] parameter(0) s = f32[9] slice(p), slice={[1:19:2]} ROOT r = f32[2] slice(s), "
     "slice={[2:6:3]}",
     "p = f32[20] parameter(0) ROOT r = f32[2] slice(p), slice={[5:12:6]}"},
    {"KnownStartIsClamped",
     "p = f32[8] parameter(0) i = s32[] constant(99) ROOT r = f32[2] dynamic-slice(p, i), "
     "dynamic_slice_sizes={2}",
     "p = f32[8] parameter(0) ROOT r = f32[2] slice(p), slice={[6:8]}"},
    {"ScatterOutOfBoundsIsDropped",
     R"(p = f32[8] parameter(0) u = f32[2] parameter(1) i = s32[1] constant({7})
        ROOT r = f32[8] scatter(p, i, u), update_window_dims={0}, inserted_window_dims={},
          scatter_dims_to_operand_dims={0}, index_vector_dim=0, to_apply=sum)",
     "ROOT p = f32[8] parameter(0) u = f32[2] parameter(1)"},
};

class Simplification : public testing::TestWithParam<Rewriting> {};

TEST_P(Simplification, GivesTheExpectedText) {
  const auto& [name, before, after] = GetParam();
  hlo::Module module = ParseOrFail(Entry(before));
  for (int round = 0; round < 4; ++round) {
    for (const PassFunction pass :
         {Simplify, FoldConstants, MergeCommonInstructions, RemoveDeadCode}) {
      ASSERT_OK(pass(module, {}));
    }
  }
  const hlo::Module expected = ParseOrFail(Entry(after != nullptr ? after : before));
  EXPECT_EQ(hlo::CanonicalText(*module.entry), hlo::CanonicalText(*expected.entry));
}

INSTANTIATE_TEST_SUITE_P(Rules, Simplification, testing::ValuesIn(kRewritings),
                         [](const auto& info) { return info.param.name; });

}  // namespace
}  // namespace tensord::compiler
