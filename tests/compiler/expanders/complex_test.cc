#include <absl/strings/substitute.h>
#include <gmock/gmock.h>

#include <limits>

#include "tests/compiler/expanders/expansion.h"

namespace tensord::compiler {
namespace {

constexpr double kInf = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

constexpr const char* kUnaryFunctions[] = {"acos",   "acosh",        "asin",
                                           "asinh",  "atanh",        "cosh",
                                           "cosine", "exponential",  "exponential-minus-one",
                                           "log",    "log-plus-one", "logistic",
                                           "negate", "rsqrt",        "sign",
                                           "sine",   "sinh",         "sqrt",
                                           "tan",    "tanh"};

// `call` may use x and y.
Expansion OnComplexVectors(const std::string& type, const std::string& call, int64_t count,
                           const std::string& result = "") {
  return Expansion(absl::Substitute(
      "ENTRY e { x = $0[$2] parameter(0)  y = $0[$2] parameter(1)  ROOT r = $3[$2] $1 }", type,
      call, count, result.empty() ? type : result));
}

// Every pair of these as real and imaginary part.
Filler Grid(const std::vector<double>& parts) {
  return [parts](int64_t, int64_t i) {
    return std::complex(parts[i / parts.size()], parts[i % parts.size()]);
  };
}

TEST(ExpandComplex, ComputesEveryFunction) {
  std::vector<std::string> calls = {"add(x, y)",     "subtract(x, y)", "multiply(x, y)",
                                    "divide(x, y)",  "power(x, y)",    "atan2(x, y)",
                                    "maximum(x, y)", "minimum(x, y)",  "clamp(y, x, y)"};
  for (const char* function : kUnaryFunctions) calls.push_back(absl::StrCat(function, "(x)"));
  for (const std::string& call : calls) {
    EXPECT_TRUE(OnComplexVectors("c64", call, 30).KeepsResults(Fractions(), {.of_element = 1e-6}));
    EXPECT_TRUE(
        OnComplexVectors("c128", call, 30).KeepsResults(Fractions(), {.of_element = 1e-14}));
  }
}

TEST(ExpandComplex, TakesTheRightSideOfBranchCuts) {
  const Filler axes = [](int64_t, int64_t i) {
    constexpr double kPlaces[] = {-3, -0.5, 0.5, 3};
    const double zero = i / 4 % 2 == 0 ? 0.0 : -0.0;
    return i < 8 ? std::complex(kPlaces[i % 4], zero) : std::complex(zero, kPlaces[i % 4]);
  };
  for (const char* function : kUnaryFunctions) {
    EXPECT_TRUE(OnComplexVectors("c128", absl::StrCat(function, "(x)"), 16)
                    .KeepsResults(axes, {.of_element = 1e-14}));
  }
}

TEST(ExpandComplex, KeepsDigitsAtExtremeMagnitudes) {
  const Filler extremes = Grid({-1e300, -1e-200, 3e-300, 2, 1e160});
  for (const char* call : {"sqrt(x)", "rsqrt(x)", "log(x)", "sign(x)", "tanh(x)", "asin(x)",
                           "acosh(x)", "atanh(x)", "divide(x, x)"}) {
    EXPECT_TRUE(OnComplexVectors("c128", call, 25).KeepsResults(extremes, {.of_element = 1e-14}));
  }
  EXPECT_TRUE(
      OnComplexVectors("c128", "abs(x)", 25, "f64").KeepsResults(extremes, {.of_element = 1e-15}));
  for (const char* call : {"exponential-minus-one(x)", "log-plus-one(x)"}) {
    EXPECT_TRUE(OnComplexVectors("c128", call, 4)
                    .KeepsResults(Grid({-1e-12, 1e-9}), {.of_element = 1e-14}));
  }
}

TEST(ExpandComplex, FollowsTheCStandardAtZerosInfinitiesAndNans) {
  const Filler specials = Grid({0.0, -0.0, 1, -2, kInf, -kInf, kNan});
  for (const char* call : {"sqrt(x)", "log(x)", "exponential(x)", "tanh(x)"}) {
    EXPECT_TRUE(OnComplexVectors("c64", call, 49).KeepsResults(specials, {.of_element = 1e-6}));
  }
  EXPECT_TRUE(
      OnComplexVectors("c64", "abs(x)", 49, "f32").KeepsResults(specials, {.of_element = 1e-6}));
  for (const std::complex<double> divisor : {std::complex(0.0, 0.0), {1, 2}, {kInf, 1}}) {
    const Filler operands = [&](int64_t argument, int64_t i) {
      return argument == 0 ? specials(0, i) : divisor;
    };
    for (const char* call : {"divide(x, y)", "maximum(x, y)", "minimum(y, x)"}) {
      EXPECT_TRUE(OnComplexVectors("c64", call, 49).KeepsResults(operands, {.of_element = 1e-6}));
    }
  }
}

TEST(ExpandComplex, GivesRealResults) {
  const std::pair<const char*, const char*> calls[] = {{"real(x)", "f32"},
                                                       {"imag(x)", "f32"},
                                                       {"compare(x, y), direction=EQ", "pred"},
                                                       {"compare(x, y), direction=NE", "pred"},
                                                       {"convert(x)", "s8"},
                                                       {"convert(x)", "pred"},
                                                       {"convert(x)", "c128"},
                                                       {"bitcast-convert(x)", "u64"},
                                                       {"bitcast-convert(x)", "c64"}};
  for (const auto& [call, result] : calls) {
    EXPECT_TRUE(OnComplexVectors("c64", call, 40, result).KeepsResults(Integers(1)));
  }
}

TEST(ExpandComplex, SplitsEveryOtherOp) {
  constexpr char kPrelude[] = R"(
    add { a = c64[] parameter(0)  b = c64[] parameter(1)  ROOT r = c64[] add(a, b) }
    mixed { i = s32[] parameter(0)  a = c64[] parameter(1)  j = s32[] parameter(2)  b = c64[] parameter(3)
            k = s32[] add(i, j)  p = c64[] multiply(a, b)  ROOT r = (s32[], c64[]) tuple(k, p) }
    more { s = (s32[], c64[3,4]) parameter(0)  i = s32[] get-tuple-element(s), index=0
           n = s32[] constant(4)  ROOT r = pred[] compare(i, n), direction=LT }
    twice { s = (s32[], c64[3,4]) parameter(0)
            i = s32[] get-tuple-element(s), index=0  x = c64[3,4] get-tuple-element(s), index=1
            j = s32[] add(i, i)  y = c64[3,4] add(x, x)  ROOT r = (s32[], c64[3,4]) tuple(j, y) }
    ENTRY e { x = c64[3,4] parameter(0)  n = s32[3,4] parameter(1)  f = f32[3,4] parameter(2)
              pair = (s32[], c64[3,4]) parameter(3)
              z = c64[] constant((2, -3))  zero = c64[] constant((0, 0))  one = s32[] constant(1)
  )";
  for (const char* root : {
           "ROOT r = c64[2] constant({(1, 2), (3, 4)})",
           "ROOT r = c64[2,3] iota(), iota_dimension=1",
           "ROOT r = c64[3,4] complex(f, f)",
           "ROOT r = c128[3,4] convert(n)",
           "ROOT r = u8[3,4,8] bitcast-convert(x)",
           "p = f32[6,2] reshape(f)  ROOT r = c64[6] bitcast-convert(p)",
           "p = c64[6,2] reshape(x)  ROOT r = c128[6] bitcast-convert(p)",
           "ROOT r = c64[4,3] transpose(x), dimensions={1,0}",
           "ROOT r = c64[6,4] concatenate(x, x), dimensions={0}",
           "ROOT r = c64[4,8] pad(x, z), padding=1_0x0_1_1",
           "ROOT r = c64[2,2] dynamic-slice(x, one, one), dynamic_slice_sizes={2,2}",
           "p = pred[] convert(one)  y = c64[3,4] negate(x)  ROOT r = c64[3,4] select(p, y, x)",
           "ROOT r = c64[3,4] clamp(zero, x, z)",
           R"(ROOT r = c64[3,4,4] gather(x, n), offset_dims={2}, collapsed_slice_dims={0},
                start_index_map={0}, index_vector_dim=2, slice_sizes={1,4})",
           R"(v = c64[12] reshape(x)
              ROOT r = c64[12] scatter(v, n, x), update_window_dims={}, inserted_window_dims={0},
                scatter_dims_to_operand_dims={0}, index_vector_dim=2, to_apply=add)",
           "ROOT r = c64[3] reduce(x, z), dimensions={1}, to_apply=add",
           "ROOT r = (s32[4], c64[4]) reduce(n, x, one, z), dimensions={0}, to_apply=mixed",
           "ROOT r = c64[2,3] reduce-window(x, zero), window={size=2x2}, to_apply=add",
           "ROOT r = c64[3,3] dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={1}",
           "ROOT r = c128[4,4] dot(f, x), lhs_contracting_dims={0}, rhs_contracting_dims={0}",
           R"(i = c64[1,6,2] reshape(x)  k = c64[3,2,2] reshape(x)
              ROOT r = c64[1,4,2] convolution(i, k), window={size=3}, dim_labels=b0f_0io->b0f)",
           R"(s = (s32[], c64[3,4]) tuple(one, x)
              ROOT r = (s32[], c64[3,4]) while(s), condition=more, body=twice)",
           "ROOT r = (s32[], c64[3,4]) conditional(one, pair), branch_computations={twice}",
           "ROOT r = (c64[3,4], (s32[], c64[3,4])) tuple(x, pair)",
       }) {
    EXPECT_TRUE(Expansion(absl::StrCat(kPrelude, root, "}"))
                    .KeepsResults(Integers(3), {.of_element = 1e-7}));
  }
}

TEST(ExpandComplex, KeepsTheTypesOfACustomCall) {
  const Expansion call(R"(ENTRY e {
    x = c64[3] parameter(0)  y = c64[3] negate(x)
    c = (c128[2], f32[]) custom-call(y), custom_call_target="kernel"
    z = c128[2] get-tuple-element(c), index=0
    ROOT r = f64[2] real(z) })");
  std::vector<std::string> signatures;
  for (const auto& op : call.module().entry->instructions) {
    if (op->opcode != hlo::Opcode::kCustomCall) continue;
    signatures.push_back(op->operand(0)->shape.ToString() + " -> " + op->shape.ToString());
  }
  EXPECT_THAT(signatures, testing::ElementsAre("c64[3] -> (c128[2], f32[])"));
}

}  // namespace
}  // namespace tensord::compiler
