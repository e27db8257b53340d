#include <absl/strings/str_cat.h>

#include <numeric>

#include "tests/compiler/pipeline/helpers.h"

namespace tensord {
namespace {

class Layouts : public OnEachDevice {
 protected:
  // The result must have the bytes of the argument in that layout.
  void ExpectCopied(const std::string& from, const std::string& to) const {
    const std::string program =
        Entry(absl::StrCat("p = ", from, " parameter(0)  ROOT c = ", to, " copy(p)"));
    const hlo::Module module = ParseOrFail(program);
    const Literal argument = RandomArguments(module, 3, Values::kEdgeCases)[0];
    ASSERT_OK_AND_ASSIGN(const auto results, RunCompiled(device(), program, {argument}));
    EXPECT_EQ(results[0], *argument.WithLayout(module.entry->root->shape.layout())) << program;
  }
};

TEST_P(Layouts, CopiesInOneLayout) {
  for (const char* shape :
       {"pred[]", "f32[]", "u32[0]", "u32[3]", "f32[2,2,3]", "s32[2,2,3,2]", "s32[0,2,3,2]"}) {
    ExpectCopied(shape, shape);
  }
}

TEST_P(Layouts, CopiesBetweenLayouts) {
  ExpectCopied("f32[0,0]{0,1}", "f32[0,0]{1,0}");
  for (const std::string shape : {"s32[2,2,3]", "s32[2,32,32]", "s32[2,70,35]"}) {
    ExpectCopied(shape, shape + "{1,2,0}");
  }
  ExpectCopied("s32[2,70,7,5]", "s32[2,70,7,5]{0,2,3,1}");
  ExpectCopied("s32[2,14,5,35]", "s32[2,14,5,35]{0,3,1,2}");
  ExpectCopied("bf16[300,520]{0,1}", "bf16[300,520]{1,0:T(8,128)S(1)}");
  ExpectCopied("c64[5,9]", "c64[5,9]{0,1}");
}

TEST_P(Layouts, CopiesConstantsAndCopies) {
  ExpectRight(Entry(R"(k = pred[] constant(true)  ROOT c = pred[] copy(k))"), Tolerance::kExact);
  ExpectRight(Entry(R"(k = f32[2,2]{0,1} constant({{1, 2}, {3, 4}})
                       c = f32[2,2]{1,0} copy(k)  ROOT d = f32[2,2]{0,1} copy(c))"),
              Tolerance::kExact);
}

TEST_P(Layouts, ForcesTheLayoutOfAResult) {
  ASSERT_OK_AND_ASSIGN(
      const auto results,
      RunCompiled(device(), Entry("ROOT p = f32[2,2] parameter(0)"),
                  {ParseLiteral("f32[2,2] {{1, 2}, {3, 4}}")}, {.result_layouts = {{{0, 1}}}}));
  EXPECT_THAT(*results[0].values<float>(), testing::ElementsAre(1, 3, 2, 4));
}

TEST_P(Layouts, BitcastKeepsTheBytes) {
  ExpectRight(Entry("p = f32[3,4]{0,1} parameter(0)  ROOT b = f32[2,6]{1,0} bitcast(p)"),
              Tolerance::kExact);
}

TEST_P(Layouts, NestsTuples) {
  ExpectRight(Entry(R"(
    p = (f32[2,3]{0,1}, (s32[], pred[0])) parameter(0)
    a = f32[2,3] get-tuple-element(p), index=0
    b = (s32[], pred[0]) get-tuple-element(p), index=1
    ROOT r = ((s32[], pred[0]), f32[2,3]{1,0}, f32[2,3]{0,1}) tuple(b, a, a))"),
              Tolerance::kExact);
}

TD_ON_EACH_DEVICE(Layouts);

}  // namespace
}  // namespace tensord
