#include "tensord/shape.h"

#include <set>

#include "tests/support/status_matchers.h"

namespace tensord {
namespace {

using enum ElementType;
using testing::ElementsAre;
using testing::HasSubstr;

TEST(Status, NamesItsCode) {
  EXPECT_EQ(Status().ToString(), "OK");
  EXPECT_EQ(Status(StatusCode::kNotFound, "handle 7").ToString(), "NOT_FOUND: handle 7");
  for (int code = 0; code <= 16; ++code) {
    EXPECT_EQ(Name(static_cast<StatusCode>(code)),
              absl::StatusCodeToString(static_cast<absl::StatusCode>(code)));
  }
  EXPECT_EQ(Name(static_cast<StatusCode>(99)), "UNKNOWN");
}

TEST(Status, AResultWithoutAValueIsAnError) {
  EXPECT_THAT(Result<int>(Status()), StatusIs(StatusCode::kInternal));
}

TEST(ElementType, EachHasOneNameAndOneFamily) {
  std::set<std::string_view> names;
  for (const ElementType type : AllElementTypes()) {
    names.insert(Name(type));
    EXPECT_EQ(ParseElementType(Name(type)), type);
    EXPECT_EQ(IsSignedInteger(type) + IsUnsignedInteger(type) + IsFloat(type) + IsComplex(type),
              type != kPred);
  }
  EXPECT_EQ(names.size(), 28);
  EXPECT_EQ(ParseElementType("f33"), std::nullopt);
}

TEST(ElementType, NarrowTypesTakeAByte) {
  EXPECT_EQ(BitWidth(kS4), 4);
  EXPECT_EQ(ByteWidth(kS4), 1);
  EXPECT_EQ(ByteWidth(kPred), 1);
  EXPECT_EQ(ByteWidth(kC128), 16);
}

TEST(Shape, StridesFollowTheLayout) {
  EXPECT_THAT(Shape(kF32, {2, 3, 4}).strides(), ElementsAre(12, 4, 1));
  EXPECT_THAT(Shape(kF32, {2, 3, 4}, {{1, 2, 0}}).strides(), ElementsAre(12, 1, 3));
  EXPECT_EQ(Shape(kF32, {2, 3, 4}).byte_size(), 96);
  EXPECT_EQ(Shape(kF32, {}).element_count(), 1);
}

TEST(Shape, TuplesPrintAndFlatten) {
  const Shape matrix(kS8, {2, 3}, {{0, 1}});
  const Shape tuple =
      Shape::Tuple({Shape(kF32, {}), Shape::Tuple({Shape::Token(), matrix}), Shape()});
  EXPECT_EQ(tuple.ToString(), "(f32[], (token[], s8[2,3]{0,1}), ())");
  EXPECT_THAT(tuple.Leaves(), ElementsAre(Shape(kF32, {}), matrix));
}

TEST(Shape, EqualityMayIgnoreLayouts) {
  const Shape a = Shape::Tuple({Shape(kS8, {2, 3}, {{0, 1}})});
  EXPECT_NE(a, Shape::Tuple({Shape(kS8, {2, 3})}));
  EXPECT_TRUE(EqualIgnoringLayout(a, Shape::Tuple({Shape(kS8, {2, 3})})));
  EXPECT_FALSE(EqualIgnoringLayout(a, Shape::Tuple({Shape(kU8, {2, 3})})));
  EXPECT_FALSE(EqualIgnoringLayout(a, Shape(kS8, {2, 3})));
  EXPECT_FALSE(EqualIgnoringLayout(Shape(), Shape::Token()));
}

TEST(Shape, ValidateNamesTheFault) {
  const auto is_invalid = [](const char* cause) {
    return StatusIs(StatusCode::kInvalidArgument, HasSubstr(cause));
  };
  constexpr int64_t kHuge = int64_t{1} << 29;
  EXPECT_OK(Shape(kF32, {kHuge, kHuge}).Validate());
  EXPECT_THAT(Shape(kF64, {kHuge, kHuge}).Validate(), is_invalid("2^60"));
  EXPECT_THAT(Shape(kF32, {0, kHuge, kHuge, kHuge}).Validate(), is_invalid("2^60"));
  EXPECT_THAT(Shape::Tuple({Shape(kF32, {-1})}).Validate(), is_invalid("negative"));
  EXPECT_THAT(Shape(static_cast<ElementType>(200), {}).Validate(), is_invalid("type number 200"));
  for (const Dims& order : {Dims{0, 0}, Dims{0}, Dims{2, 1, 0}, Dims{1, -1}, Dims{0, 2}}) {
    EXPECT_THAT(Shape(kF32, {2, 2}, {order}).Validate(), is_invalid("permutation"));
  }
}

}  // namespace
}  // namespace tensord
