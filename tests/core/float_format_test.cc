#include "core/array/float_format.h"

#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <limits>
#include <string>

namespace tensord {
namespace {

using enum ElementType;

constexpr double kInf = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

// From each format's definition.
struct FormatFacts {
  ElementType type;
  double smallest;
  double largest;
  double overflow;
  int nan_patterns;
};

constexpr FormatFacts kFormats[] = {
    {kF16, 0x1p-24, 65504, kInf, 2046},
    {kBF16, 0x1p-133, 0x1.FEp127, kInf, 254},
    {kF4E2M1FN, 0.5, 6, 6, 0},
    {kF8E3M4, 0x1p-6, 15.5, kInf, 30},
    {kF8E4M3, 0x1p-9, 240, kInf, 14},
    {kF8E4M3FN, 0x1p-9, 448, kNan, 2},
    {kF8E4M3FNUZ, 0x1p-10, 240, kNan, 1},
    {kF8E4M3B11FNUZ, 0x1p-13, 30, kNan, 1},
    {kF8E5M2, 0x1p-16, 57344, kInf, 6},
    {kF8E5M2FNUZ, 0x1p-17, 57344, kNan, 1},
    {kF8E8M0FNU, 0x1p-127, 0x1p127, kNan, 1},
};

class NarrowFloat : public testing::TestWithParam<FormatFacts> {
 protected:
  static double Decode(uint64_t bits) { return DecodeFloat(GetParam().type, bits); }
  static uint64_t Encode(double value) { return EncodeFloat(GetParam().type, value); }
};

INSTANTIATE_TEST_SUITE_P(All, NarrowFloat, testing::ValuesIn(kFormats),
                         [](const auto& test) { return std::string(Name(test.param.type)); });

TEST_P(NarrowFloat, EveryPatternSurvivesARoundTrip) {
  int nans = 0;
  double smallest = kInf;
  double largest = 0;
  for (uint64_t bits = 0; bits < uint64_t{1} << BitWidth(GetParam().type); ++bits) {
    const double value = Decode(bits);
    if (std::isnan(value)) {
      ++nans;
      ASSERT_TRUE(std::isnan(Decode(Encode(value))));
      continue;
    }
    ASSERT_EQ(Encode(value), bits);
    if (value > 0) smallest = std::min(smallest, value);
    if (value < kInf) largest = std::max(largest, value);
  }
  EXPECT_EQ(nans, GetParam().nan_patterns);
  EXPECT_EQ(smallest, GetParam().smallest);
  EXPECT_EQ(largest, GetParam().largest);
}

TEST_P(NarrowFloat, EveryGapRoundsToNearestAndTiesToEven) {
  const bool has_mantissa = FormatOf(GetParam().type).mantissa_bits > 0;
  for (uint64_t bits = 0; Decode(bits) < GetParam().largest; ++bits) {
    const double middle = (Decode(bits) + Decode(bits + 1)) / 2;
    ASSERT_EQ(Encode(std::nextafter(middle, 0)), bits);
    ASSERT_EQ(Encode(std::nextafter(middle, kInf)), bits + 1);
    ASSERT_EQ(Encode(middle), has_mantissa ? bits + bits % 2 : bits + 1);
    if (has_mantissa) {
      ASSERT_EQ(Decode(Encode(-middle)), -Decode(Encode(middle)));
    }
  }
}

TEST_P(NarrowFloat, OverflowFollowsTheFormat) {
  for (const double value : {GetParam().largest * 2, std::numeric_limits<double>::max(), kInf}) {
    const double result = Decode(Encode(value));
    EXPECT_TRUE(std::isnan(GetParam().overflow) ? std::isnan(result)
                                                : result == GetParam().overflow)
        << result;
  }
}

TEST(FloatFormat, Bf16IsTheTopOfF32) {
  for (uint32_t bits = 0; bits < 0x7F81; ++bits)
    ASSERT_EQ(DecodeFloat(kBF16, bits), std::bit_cast<float>(bits << 16));
}

TEST(FloatFormat, FormatsWithoutASignOrNegativeZero) {
  EXPECT_EQ(EncodeFloat(kF8E4M3FNUZ, -1e-30), 0);
  EXPECT_EQ(EncodeFloat(kF8E4M3FN, -1e-30), 0x80);
  EXPECT_EQ(EncodeFloat(kF8E8M0FNU, 0), 0xFF);
  EXPECT_EQ(EncodeFloat(kF8E8M0FNU, -1), 0xFF);
  EXPECT_EQ(EncodeFloat(kF8E8M0FNU, 1e-300), 0);
  EXPECT_EQ(DecodeFloat(kF4E2M1FN, 0xF7), 6);  // The high bits are ignored.
}

}  // namespace
}  // namespace tensord
