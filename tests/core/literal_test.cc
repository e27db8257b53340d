#include "tensord/literal.h"

#include "tests/support/literals.h"
#include "tests/support/status_matchers.h"

namespace tensord {
namespace {

using enum ElementType;
using testing::ElementsAre;
using testing::HasSubstr;

TEST(Literal, HoldsAlignedValuesOfOneType) {
  ASSERT_OK_AND_ASSIGN(const Literal literal, Literal::FromValues<float>({3}, {1, 2, 3}));
  EXPECT_EQ(reinterpret_cast<uintptr_t>(literal.bytes().data()) % 64, 0);
  EXPECT_THAT(*literal.values<float>(), ElementsAre(1, 2, 3));
  EXPECT_THAT(literal.values<int32_t>(),
              StatusIs(StatusCode::kInvalidArgument, "cannot read f32[3] as s32 values"));
  EXPECT_EQ(Literal(), *Literal::Zeros(Shape(kF32, {0})));
}

TEST(Literal, RefusesWhatIsNotAnArrayOfThatSize) {
  EXPECT_THAT(Literal::FromValues<float>({3}, {1, 2}),
              StatusIs(StatusCode::kInvalidArgument, "f32[3] takes 12 bytes, got 8"));
  EXPECT_THAT(Literal::Zeros(Shape()), StatusIs(StatusCode::kInvalidArgument, HasSubstr("array")));
  EXPECT_THAT(Literal::Zeros(Shape(kF32, {-2})), StatusIs(StatusCode::kInvalidArgument));
  EXPECT_THAT(ParseLiteral("s8[2] {1, 2}").WithLayout({{1}}),
              StatusIs(StatusCode::kInvalidArgument));
}

TEST(Literal, CopiesShareBytesUntilOneIsWritten) {
  const Literal original = ParseLiteral("s8[2] {1, 2}");
  Literal copy = original;
  EXPECT_EQ(copy.bytes().data(), original.bytes().data());
  copy.mutable_bytes()[0] = std::byte{9};
  EXPECT_THAT(*original.values<int8_t>(), ElementsAre(1, 2));
  EXPECT_THAT(*copy.values<int8_t>(), ElementsAre(9, 2));
}

TEST(Literal, WithLayoutReordersMemory) {
  const Literal row_major = ParseLiteral("s32[2,2,3] {{{0,1,2}, {3,4,5}}, {{6,7,8}, {9,10,11}}}");
  ASSERT_OK_AND_ASSIGN(const Literal other, row_major.WithLayout({{1, 2, 0}}));
  EXPECT_THAT(*other.values<int32_t>(), ElementsAre(0, 3, 1, 4, 2, 5, 6, 9, 7, 10, 8, 11));
  EXPECT_NE(other, row_major);
  EXPECT_EQ(*other.WithLayout(Layout::RowMajor(3)), row_major);
  EXPECT_EQ(ParseLiteral("f32[0,0] {}").WithLayout({{0, 1}})->shape(),
            Shape(kF32, {0, 0}, {{0, 1}}));
}

bool Match(const char* actual, const char* expected, Tolerance tolerance) {
  return LiteralsMatch(ParseLiteral(actual), ParseLiteral(expected), tolerance);
}

// Every other test of values relies on these.
TEST(LiteralsMatch, EachToleranceAdmitsMoreThanTheLast) {
  EXPECT_TRUE(Match("f32[1] {nan}", "f32[1] {-nan}", Tolerance::kExact));
  EXPECT_FALSE(Match("f32[1] {-0}", "f32[1] {0}", Tolerance::kExact));
  EXPECT_TRUE(Match("f32[2] {-0, 0}", "f32[2] {0, 1e-40}", Tolerance::kEqual));
  EXPECT_FALSE(Match("f32[1] {1.000001}", "f32[1] {1}", Tolerance::kEqual));
  EXPECT_TRUE(Match("f32[1] {1.000001}", "f32[1] {1}", Tolerance::kClose));
  EXPECT_FALSE(Match("f32[2] {1.001, 1000}", "f32[2] {1, 1000}", Tolerance::kClose));
  EXPECT_TRUE(Match("f32[2] {1.001, 1000}", "f32[2] {1, 1000}", Tolerance::kSum));
  EXPECT_FALSE(Match("f32[2] {2, inf}", "f32[2] {1, inf}", Tolerance::kSum));
  EXPECT_FALSE(Match("f32[1] {nan}", "f32[1] {inf}", Tolerance::kSum));
  EXPECT_FALSE(Match("c64[] (1, 2)", "c64[] (1, 3)", Tolerance::kSum));
  EXPECT_FALSE(Match("s64[] 9007199254740993", "s64[] 9007199254740992", Tolerance::kSum));
}

TEST(LiteralsMatch, SaysWhereAndByHowMuch) {
  EXPECT_STREQ(LiteralsMatch(ParseLiteral("s8[2,2]{0,1} {{1, 3}, {7, 4}}"),
                             ParseLiteral("s8[2,2] {{1, 2}, {3, 4}}"))
                   .message(),
               "2 of the 4 elements of s8[2,2] differ; the worst is at [1,0]: expected 3, got 7, "
               "an error of 4 where 0 is allowed");
}

}  // namespace
}  // namespace tensord
