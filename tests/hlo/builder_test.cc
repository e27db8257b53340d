#include "hlo/builder/builder.h"

#include "hlo/import/text/printer.h"
#include "hlo/verify/verifier.h"
#include "tests/support/programs.h"
#include "tests/support/status_matchers.h"

namespace tensord::hlo {
namespace {

using enum ElementType;

class BuilderTest : public testing::Test {
 protected:
  testing::AssertionResult Gives(Op root, std::string_view expected) {
    module.entry = b.Finish(root);
    EXPECT_OK(b.status());
    EXPECT_OK(Verify(module));
    return LiteralsMatch(InterpretOrFail(module), {ParseLiteral(expected)});
  }

  Module module;
  Builder b{module, "main"};
  Op x = b.Constant(ParseLiteral("s32[2,3]{0,1} {{1, 2, 3}, {4, 5, 6}}"));
};

TEST_F(BuilderTest, BuildsEachKindOfOp) {
  const Op one = b.IntegerSplat(kS32, 1);
  EXPECT_TRUE(Gives(b.Reduce(x, one, {1}, Opcode::kMultiply), "s32[2] {6, 120}"));
  EXPECT_TRUE(Gives(b.Dot(x, b.Iota(kS32, {3}, 0), {{}, {}, {1}, {0}}), "s32[2] {8, 17}"));
  EXPECT_TRUE(Gives(b.Reshape(b.SliceInDim(x, 1, 0, 3, 2), {4}), "s32[4] {1, 3, 4, 6}"));
  EXPECT_TRUE(Gives(b.DynamicSlice(x, {one, one}, {1, 1}), "s32[1,1] {{5}}"));
  EXPECT_TRUE(Gives(b.DynamicUpdateSlice(x, b.Splat(kS32, 0, {1, 2}), {one, one}),
                    "s32[2,3] {{1, 2, 3}, {4, 0, 0}}"));
  EXPECT_TRUE(Gives(b.BitcastConvert(one, kU16), "u16[2] {1, 0}"));
  EXPECT_TRUE(Gives(b.BitcastConvert(b.BitcastConvert(one, kU8), kU32), "u32[] 1"));
}

TEST_F(BuilderTest, SplatsConvertTheirValue) {
  EXPECT_TRUE(Gives(b.Splat(kS8, -1e9, {2}), "s8[2] {-128, -128}"));
  EXPECT_TRUE(Gives(b.Splat(kC64, 0.5), "c64[] (0.5, 0)"));
  EXPECT_TRUE(Gives(b.IntegerSplat(kU64, -1), "u64[] 18446744073709551615"));
  EXPECT_TRUE(Gives(b.IntegerSplat(kBF16, -3), "bf16[] -3"));
}

TEST_F(BuilderTest, LeavesOutWhatChangesNothing) {
  for (const Op same :
       {b.Convert(x, kS32), b.BitcastConvert(x, kS32), b.Broadcast(x, {2, 3}, {0, 1}),
        b.Reshape(x, {2, 3}), b.Transpose(x, {0, 1}), b.Reverse(x, {}), b.SliceInDim(x, 0, 0, 2),
        b.Pad(x, x, {{0, 0}, {0, 0}, {0, 0}}), b.Concatenate({x}, 0), b.Element(b.Tuple({x}), 0)}) {
    EXPECT_EQ(same, x);
  }
}

TEST_F(BuilderTest, InferredShapesAreRowMajor) {
  const Op p = b.Parameter(Shape(kF32, {2, 3}, {{0, 1}}));
  EXPECT_FALSE(p->shape.layout().is_row_major());
  EXPECT_EQ(b.Tuple({p})->shape, Shape::Tuple({Shape(kF32, {2, 3})}));
}

TEST_F(BuilderTest, KeepsTheFirstErrorAndCarriesOn) {
  b.set_origin({3, 4});
  const Op wrong = b.Add(x, b.Splat(kS32, 1));
  EXPECT_EQ(b.Element(b.SliceInDim(b.Transpose(wrong, {1, 0}), 5, 0, 1), 2)->shape,
            Shape(kF32, {}));
  EXPECT_THAT(b.status(),
              StatusIs(absl::StatusCode::kInvalidArgument,
                       "line 3, column 4: add: operand 1: expected s32[2,3], got s32[]"));
}

TEST_F(BuilderTest, InlinesAComputationOnMatchingArguments) {
  const Computation& subtract = *b.Combiner(Opcode::kSubtract, kS32);
  EXPECT_TRUE(Gives(b.Inline(subtract, {b.Splat(kS32, 5), b.Splat(kS32, 3)}), "s32[] 2"));
  b.Inline(subtract, {x, x});
  EXPECT_THAT(b.status(), StatusIs(absl::StatusCode::kInvalidArgument));
}

TEST(Module, ListsReachableComputationsOnceWithCalleesFirst) {
  Module module = ParseOrFail(R"(
    ENTRY main { a = f32[] call(), to_apply=outer  b = f32[] call(), to_apply=inner }
    unused { c = f32[] constant(2) }
    outer { a = f32[] call(), to_apply=inner }
    inner { c = f32[] constant(1) })");
  std::vector<std::string> names;
  for (const Computation* computation : module.CalleesFirst()) names.push_back(computation->name);
  EXPECT_THAT(names, testing::ElementsAre("inner", "outer", "main"));
  EXPECT_EQ(module.InstructionCount(), 4);
}

TEST(Module, ACloneHasItsOwnInstructions) {
  Module module = ParseOrFail(
      "main { b = f32[] parameter(1) a = f32[] parameter(0) ROOT r = divide(a, b) s = sine(r) }");
  const std::string text = CanonicalText(*module.entry);
  module.entry = module.Clone(*module.entry);
  module.computations.erase(module.computations.begin());
  EXPECT_OK(Verify(module));
  EXPECT_EQ(CanonicalText(*module.entry), text);
}

}  // namespace
}  // namespace tensord::hlo
