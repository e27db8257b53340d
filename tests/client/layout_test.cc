#include <absl/strings/str_format.h>

#include "tests/client/fixture.h"

namespace tensord {
namespace {

using LayoutTest = DaemonTest;
ON_LINKS(LayoutTest, Link::kTcp);

struct LayoutCase {
  Shape from;
  Layout to;
};

std::vector<LayoutCase> LayoutCases() {
  using enum ElementType;
  return {{{kPred, {}}, {}},
          {{kU32, {0}}, {{0}}},
          {{kU32, {3}}, {{0}}},
          {{kF32, {2, 2, 3}}, {{2, 1, 0}}},
          {{kS32, {2, 2, 3, 2}}, {{3, 2, 1, 0}}},
          {{kS32, {0, 2, 3, 2}}, {{3, 2, 1, 0}}},
          {{kF32, {0, 0}, {{0, 1}}}, {{1, 0}}},
          {{kS32, {1, 5, 1}}, {{0, 1, 2}}},
          {{kS32, {2, 2, 3}}, {{1, 2, 0}}},
          {{kS32, {2, 32, 32}}, {{1, 2, 0}}},
          {{kS32, {2, 70, 35}}, {{1, 2, 0}}},
          {{kS32, {2, 70, 7, 5}}, {{0, 2, 3, 1}}},
          {{kS32, {2, 14, 5, 35}}, {{0, 3, 1, 2}}},
          {{kS32, {300, 200}, {{0, 1}}}, {{1, 0}}}};
}

// Literal's == compares the bytes in memory order, so these check that as well as the values.
TEST_P(LayoutTest, ADownloadHasTheLayoutAskedFor) {
  for (const auto& [from, to] : LayoutCases()) {
    const Literal sent = Pattern(from);
    const Tensor tensor = Must(client().Upload(sent));
    EXPECT_EQ(tensor.shape(), from);
    EXPECT_TRUE(Must(tensor.Download(to)) == Must(sent.WithLayout(to))) << from.ToString();
  }
}

TEST_P(LayoutTest, AResultHasTheLayoutForcedOnIt) {
  for (const auto& [from, to] : LayoutCases()) {
    const std::string program = absl::StrFormat(
        "ENTRY main {\n p = %1$s parameter(0)\n c = %1$s copy(p)\n ROOT d = %1$s copy(c)\n}",
        from.ToString());
    const Executable copy = Must(client().Compile(program, {.result_layouts = {to}}));
    const Literal sent = Pattern(from);
    const Tensor result = RunOnce(copy, {Must(client().Upload(sent))});
    EXPECT_EQ(result.shape().layout(), to);
    EXPECT_TRUE(Must(result.Download(to)) == Must(sent.WithLayout(to))) << from.ToString();
  }
}

TEST_P(LayoutTest, AColumnMajorUploadReadsBackRowMajor) {
  const std::vector<float> values = {1, 2, 3, 4};
  const Tensor tensor = Must(client().Upload(
      {Shape(ElementType::kF32, {2, 2}, {{0, 1}}), std::as_bytes(std::span(values))}));
  EXPECT_THAT(ValuesOf<float>(Must(tensor.Download())), ElementsAre(1, 3, 2, 4));
  EXPECT_THAT(tensor.Download(Layout{{0, 0}}), StatusIs(StatusCode::kInvalidArgument));
}

TEST_P(LayoutTest, AnArgumentIsConvertedToItsParametersLayout) {
  const Executable negate = Must(
      client().Compile("ENTRY main {\n p = s32[2,3] parameter(0)\n ROOT n = s32[2,3] negate(p)\n}",
                       {.donated_parameters = {0}}));
  const Literal row_major = Must(Literal::FromValues<int32_t>({2, 3}, {1, 2, 3, 4, 5, 6}));
  const Tensor x = Must(client().Upload(Must(row_major.WithLayout({{0, 1}}))));
  EXPECT_THAT(IntsOf(RunOnce(negate, {x})), ElementsAre(-1, -2, -3, -4, -5, -6));
  EXPECT_THAT(IntsOf(RunOnce(negate, {Donate(x)})), ElementsAre(-1, -2, -3, -4, -5, -6));
  EXPECT_THAT(x.Wait(), StatusIs(StatusCode::kFailedPrecondition, HasSubstr("donated")));
}

}  // namespace
}  // namespace tensord
