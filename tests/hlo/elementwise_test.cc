#include "hlo/builder/builder.h"
#include "hlo/interpreter/interpreter.h"
#include "hlo/verify/shape_inference.h"
#include "tests/hlo/one_op.h"
#include "tests/support/programs.h"
#include "tests/support/status_matchers.h"

namespace tensord::hlo {
namespace {

// clang-format off
TEST(Elementwise, IntegersWrapAndNeverTrap) {
  ExpectResults({
      {"add(a, b)", {"s4[2] {7, -8}", "s4[2] {1, -1}"}, {"s4[2] {-8, 7}"}},
      {"subtract(a, b)", {"u2[2] {0, 3}", "u2[2] {1, 1}"}, {"u2[2] {3, 2}"}},
      {"multiply(a, a)", {"s64[] 4294967297"}, {"s64[] 8589934593"}},
      {"divide(a, b)", {"s8[4] {5, -128, -7, 0}", "s8[4] {0, -1, 2, 0}"}, {"s8[4] {-1, -128, -3, -1}"}},
      {"divide(a, b)", {"s64[] -9223372036854775808", "s64[] -1"}, {"s64[] -9223372036854775808"}},
      {"divide(a, b)", {"u8[2] {5, 200}", "u8[2] {0, 255}"}, {"u8[2] {255, 0}"}},
      {"remainder(a, b)", {"s8[4] {5, -128, -7, 7}", "s8[4] {0, -1, 2, -2}"}, {"s8[4] {5, 0, -1, 1}"}},
      {"power(a, b)", {"s8[6] {0, 2, 1, -1, -1, 3}", "s8[6] {0, -1, -5, -3, -4, 5}"}, {"s8[6] {1, 0, 1, -1, 1, -13}"}},
      {"abs(a)", {"s8[2] {-128, -3}"}, {"s8[2] {-128, 3}"}},
      {"negate(a)", {"u8[2] {1, 0}"}, {"u8[2] {255, 0}"}},
      {"sign(a)", {"s2[3] {-2, 0, 1}"}, {"s2[3] {-1, 0, 1}"}},
      {"maximum(a, b)", {"u64[] 18446744073709551615", "u64[] 1"}, {"u64[] 18446744073709551615"}},
      {"minimum(a, b)", {"s4[] -1", "s4[] 1"}, {"s4[] -1"}},
  });
}

TEST(Elementwise, BitsAndPredicates) {
  const std::string x = "pred[4] {0, 0, 1, 1}";
  const std::string y = "pred[4] {0, 1, 0, 1}";
  ExpectResults({
      {"shift-left(a, b)", {"s8[4] {1, 1, 1, 3}", "s8[4] {7, 8, -1, 1}"}, {"s8[4] {-128, 0, 0, 6}"}},
      {"shift-right-logical(a, b)", {"s8[3] {-1, -1, -1}", "s8[3] {1, 8, -1}"}, {"s8[3] {127, 0, 0}"}},
      {"shift-right-arithmetic(a, b)", {"u8[3] {128, 128, 127}", "u8[3] {1, 200, 8}"}, {"u8[3] {192, 255, 0}"}},
      {"count-leading-zeros(a)", {"s4[3] {0, 1, -1}"}, {"s4[3] {4, 3, 0}"}},
      {"popcnt(a)", {"s16[2] {-1, 5}"}, {"s16[2] {16, 2}"}},
      {"not(a)", {"u4[] 5"}, {"u4[] 10"}},
      {"not(a)", {x}, {"pred[4] {1, 1, 0, 0}"}},
      {"and(a, b)", {x, y}, {"pred[4] {0, 0, 0, 1}"}},
      {"or(a, b)", {x, y}, {"pred[4] {0, 1, 1, 1}"}},
      {"xor(a, b)", {x, y}, {"pred[4] {0, 1, 1, 0}"}},
      {"add(a, b)", {x, y}, {"pred[4] {0, 1, 1, 1}"}},
      {"select(a, b, c)", {"pred[] 0", "s8[2] {1, 2}", "s8[2] {3, 4}"}, {"s8[2] {3, 4}"}},
      {"select(a, b, c)", {"pred[2] {1, 0}", "s8[2] {1, 2}", "s8[2] {3, 4}"}, {"s8[2] {1, 4}"}},
  });
}

TEST(Elementwise, FloatsKeepNansAndSignedZeros) {
  const std::string x = "f32[4] {nan, 1, -0, 0}";
  const std::string y = "f32[4] {1, nan, 0, -0}";
  const std::string halves = "f32[4] {0.5, -0.5, 2.5, -1.5}";
  ExpectResults({
      {"maximum(a, b)", {x, y}, {"f32[4] {nan, nan, 0, 0}"}},
      {"minimum(a, b)", {x, y}, {"f32[4] {nan, nan, -0, -0}"}},
      {"clamp(a, b, c)", {"f32[] 0", "f32[3] {-1, nan, 5}", "f32[3] {2, 2, 2}"}, {"f32[3] {0, nan, 2}"}},
      {"clamp(a, b, c)", {"s8[] 5", "s8[] 3", "s8[] 1"}, {"s8[] 1"}},
      {"sign(a)", {"f32[4] {nan, -3, -0, inf}"}, {"f32[4] {nan, -1, -0, 1}"}},
      {"is-finite(a)", {"f16[3] {nan, -inf, 65504}"}, {"pred[3] {0, 0, 1}"}},
      {"round-nearest-even(a)", {halves}, {"f32[4] {0, -0, 2, -2}"}},
      {"round-nearest-afz(a)", {halves}, {"f32[4] {1, -1, 3, -2}"}},
      {"floor(a)", {halves}, {"f32[4] {0, -1, 2, -2}"}},
      {"ceil(a)", {halves}, {"f32[4] {1, -0, 3, -1}"}},
      {"remainder(a, b)", {"f32[3] {-5.5, 1, 3}", "f32[3] {2, 0, inf}"}, {"f32[3] {-1.5, nan, 3}"}},
      {"power(a, b)", {"f32[3] {-2, -2, nan}", "f32[3] {3, 0.5, 0}"}, {"f32[3] {-8, nan, 1}"}},
      {"rsqrt(a)", {"f32[3] {4, -0, inf}"}, {"f32[3] {0.5, -inf, 0}"}},
      {"logistic(a)", {"f32[3] {-inf, 0, 1000}"}, {"f32[3] {0, 0.5, 1}"}},
      {"add(a, b)", {"bf16[2] {256, 258}", "bf16[2] {1, 1}"}, {"bf16[2] {256, 260}"}},
      {"multiply(a, a)", {"f8e4m3fn[] 32"}, {"f8e4m3fn[] nan"}},
      {"reduce-precision(a), exponent_bits=5, mantissa_bits=2", {"f32[6] {1.125, 1.375, -1e-5, 61440, nan, 57344}"},
       {"f32[6] {1, 1.5, -0, inf, nan, 57344}"}},
  });
}

TEST(Elementwise, Comparisons) {
  const std::string x = "f32[5] {nan, -0, 1, -nan, inf}";
  const std::string y = "f32[5] {nan, 0, 2, -inf, nan}";
  ExpectResults({
      {"compare(a, b), direction=EQ", {x, y}, {"pred[5] {0, 1, 0, 0, 0}"}},
      {"compare(a, b), direction=NE", {x, y}, {"pred[5] {1, 0, 1, 1, 1}"}},
      {"compare(a, b), direction=LE", {x, y}, {"pred[5] {0, 1, 1, 0, 0}"}},
      {"compare(b, a), direction=GT", {x, y}, {"pred[5] {0, 0, 1, 0, 0}"}},
      {"compare(a, b), direction=LT, type=TOTALORDER", {x, y}, {"pred[5] {0, 1, 1, 1, 1}"}},
      {"compare(a, b), direction=GE, order=TOTAL", {x, y}, {"pred[5] {1, 0, 0, 0, 0}"}},
      {"compare(a, b), direction=LT", {"u32[] 1", "u32[] 4294967295"}, {"pred[] 1"}},
      {"compare(a, b), direction=NE", {"c64[2] {(1, 2), (1, 2)}", "c64[2] {(1, 2), (1, 3)}"}, {"pred[2] {0, 1}"}},
  });
}

TEST(Elementwise, Conversions) {
  const std::string extremes = "f32[6] {nan, inf, -inf, -1.9, 200, 7.9}";
  ExpectResults({
      {"s8[6] convert(a)", {extremes}, {"s8[6] {0, 127, -128, -1, 127, 7}"}},
      {"u4[6] convert(a)", {extremes}, {"u4[6] {0, 15, 0, 0, 15, 7}"}},
      {"s64[2] convert(a)", {"f64[2] {9223372036854775808, -1e300}"}, {"s64[2] {9223372036854775807, -9223372036854775808}"}},
      {"u64[] convert(a)", {"f64[] 1e19"}, {"u64[] 10000000000000000000"}},
      {"pred[3] convert(a)", {"f32[3] {nan, -0, 0.1}"}, {"pred[3] {1, 0, 1}"}},
      {"pred[] convert(a)", {"s32[] 256"}, {"pred[] 1"}},
      {"u16[2] convert(a)", {"s4[2] {-1, 3}"}, {"u16[2] {65535, 3}"}},
      // 2^60 + 2^36 + 1 would become a tie if it went through f64.
      {"f32[] convert(a)", {"s64[] -1152921573326323713"}, {"f32[] -1152921642045800448"}},
      {"f16[2] convert(a)", {"f64[2] {65520, 1.00048828125001}"}, {"f16[2] {inf, 1.0009765625}"}},
      {"c64[] convert(a)", {"s8[] -3"}, {"c64[] (-3, 0)"}},
      {"s8[] convert(a)", {"c128[] (-3.5, 9)"}, {"s8[] -3"}},
  });
}

TEST(Elementwise, CompositesOfOtherOps) {
  ExpectResults({
      {"exp2(a)", {"f32[3] {10, -1, -inf}"}, {"f32[3] {1024, 0.5, 0}"}},
      {"log2(a)", {"f32[4] {8192, 0.125, 0, -1}"}, {"f32[4] {13, -3, -inf, nan}"}},
      {"bf16[] log2(a)", {"bf16[] 128"}, {"bf16[] 7"}},
      {"fma(a, b, a)", {"f32[] 3", "f32[] 4"}, {"f32[] 15"}},
      {"mulhi(a, b)", {"s8[3] {-128, -1, 100}", "s8[3] {-128, 1, 100}"}, {"s8[3] {64, -1, 39}"}},
      {"mulhi(a, a)", {"u32[] 4294967295"}, {"u32[] 4294967294"}},
      {"mulhi(a, a)", {"u64[2] {18446744073709551615, 4294967296}"}, {"u64[2] {18446744073709551614, 1}"}},
      {"mulhi(a, b)", {"s64[3] {-1, -1, -9223372036854775808}", "s64[3] {-1, 5, 6}"}, {"s64[3] {0, -1, -3}"}},
  });
}

TEST(Elementwise, ComplexNumbers) {
  const std::string z = "c64[] (3, -4)";
  ExpectResults({
      {"complex(a, b)", {"f32[] 3", "f32[] -4"}, {z}},
      {"real(a)", {z}, {"f32[] 3"}},
      {"imag(a)", {z}, {"f32[] -4"}},
      {"imag(a)", {"f16[] 3"}, {"f16[] 0"}},
      {"abs(a)", {"c128[2] {(3e300, 4e300), (inf, nan)}"}, {"f64[2] {5e300, inf}"}},
      {"sign(a)", {"c64[2] {(3, -4), (0, 0)}"}, {"c64[2] {(0.6, -0.8), (0, 0)}"}},
      {"multiply(a, a)", {z}, {"c64[] (-7, -24)"}},
      {"divide(a, b)", {"c64[3] {(-7, -24), (1, 1), (1, 1)}", "c64[3] {(3, -4), (0, 0), (inf, 0)}"}, {"c64[3] {(3, -4), (inf, inf), (0, 0)}"}},
      {"sqrt(a)", {"c64[2] {(-4, 0), (-4, -0)}"}, {"c64[2] {(0, 2), (0, -2)}"}},
      {"power(a, b)", {"c64[4] {(0, 0), (0, 0), (inf, 0), (0, 1)}", "c64[4] {(0, 0), (2, 0), (-1, 0), (2, 0)}"},
       {"c64[4] {(1, 0), (0, 0), (0, 0), (-1, 0)}"}},
      {"log-plus-one(a)", {"c128[] (1e-30, 1e-30)"}, {"c128[] (1e-30, 1e-30)"}},
      {"exponential-minus-one(a)", {"c128[2] {(1e-30, 1e-30), (inf, 0)}"}, {"c128[2] {(1e-30, 1e-30), (inf, 0)}"}},
      {"tanh(a)", {"c64[2] {(0, inf), (inf, 1)}"}, {"c64[2] {(nan, nan), (1, 0)}"}},
      {"maximum(a, b)", {"c64[2] {(1, 2), (1, 2)}", "c64[2] {(1, 3), (0, 9)}"}, {"c64[2] {(1, 3), (1, 2)}"}},
  }, Tolerance::kClose);
}
// clang-format on

TEST(Elementwise, FunctionsAtKnownPoints) {
  const struct {
    const char* op;
    const char* x;
    const char* y;
  } points[] = {{"acos(a)", "0.5", "1.0471975511965976"},
                {"acosh(a)", "1.25", "0.6931471805599453"},
                {"asin(a)", "0.5", "0.5235987755982988"},
                {"asinh(a)", "0.75", "0.6931471805599453"},
                {"atanh(a)", "0.6", "0.6931471805599453"},
                {"atan2(a, a)", "-1", "-2.356194490192345"},
                {"cosh(a)", "0.6931471805599453", "1.25"},
                {"sinh(a)", "0.6931471805599453", "0.75"},
                {"tanh(a)", "0.6931471805599453", "0.6"},
                {"cosine(a)", "1.0471975511965976", "0.5"},
                {"sine(a)", "0.5235987755982988", "0.5"},
                {"tan(a)", "0.7853981633974483", "1"},
                {"exponential(a)", "0.6931471805599453", "2"},
                {"log(a)", "2", "0.6931471805599453"},
                {"exponential-minus-one(a)", "0.6931471805599453", "1"},
                {"log-plus-one(a)", "1", "0.6931471805599453"},
                {"logistic(a)", "1.0986122886681098", "0.75"},
                {"sqrt(a)", "2.25", "1.5"},
                {"rsqrt(a)", "0.25", "2"},
                {"negate(a)", "2", "-2"},
                {"subtract(a, a)", "2", "0"}};
  for (const auto& [op, x, y] : points) {
    for (const std::string type : {"f64[] ", "c128[] "})
      ExpectResults({{op, {type + x}, {type + y}}}, Tolerance::kClose);
  }
  ExpectResults({{"cbrt(a)", {"f64[] -27"}, {"f64[] -3"}},
                 {"erf(a)", {"f64[] 1"}, {"f64[] 0.8427007929497149"}}},
                Tolerance::kClose);
}

// An op that the table admits but the interpreter has no case for would give only zeros.
TEST(Elementwise, EveryOpHasAMeaningInEveryTypeThatItAccepts) {
  std::mt19937_64 random(1);
  for (const Opcode opcode : AllOpcodes()) {
    // These may rightly give nothing else.
    if (!Has(opcode, kElementwise) || opcode == Opcode::kImag || opcode == Opcode::kCompare)
      continue;
    for (const ElementType type : AllElementTypes()) {
      if (type == ElementType::kF8E8M0FNU) continue;  // It has no zero.
      for (size_t arity = 1; arity <= 3; ++arity) {
        Module module;
        Builder b(module, "main");
        std::vector<Op> operands;
        std::vector<Literal> arguments;
        for (size_t i = 0; i < arity; ++i) {
          operands.push_back(b.Parameter(Shape(type, {200})));
          arguments.push_back(RandomLiteral(operands.back()->shape, random, Values::kEdgeCases));
        }
        const Op op = b.Make(opcode, operands, DefaultAttributes(opcode));
        if (!b.status().ok()) continue;
        ASSERT_OK_AND_ASSIGN(const std::vector<Literal> results, Interpret(*op, arguments));
        EXPECT_NE(results[0], *Literal::Zeros(op->shape)) << Name(opcode) << " of " << Name(type);
      }
    }
  }
}

}  // namespace
}  // namespace tensord::hlo
