#include <absl/strings/substitute.h>
#include <gmock/gmock.h>

#include <cmath>

#include "tests/compiler/expanders/expansion.h"

namespace tensord::compiler {
namespace {

// The first argument is a batch of matrices whose diagonals dominate. They are not symmetric, so
// reading the wrong triangle shows.
Filler DominantDiagonal(int64_t size) {
  return [size](int64_t argument, int64_t position) -> std::complex<double> {
    if (argument > 0) return Fractions()(argument, position);
    if (position / size % size == position % size) return 4 + Fractions()(0, position).real() / 2;
    return Fractions()(0, position) / static_cast<double>(size);
  };
}

std::string CholeskyProgram(const std::string& type, const std::string& dims, bool lower) {
  return absl::Substitute(
      "ENTRY e { a = $0[$1] parameter(0)  ROOT r = $0[$1] cholesky(a), lower=$2 }", type, dims,
      lower);
}

TEST(ExpandCholesky, Factors) {
  for (const bool lower : {true, false}) {
    for (const char* type : {"f32", "c128"}) {
      EXPECT_TRUE(Expansion(CholeskyProgram(type, "2,2,5,5", lower))
                      .KeepsResults(DominantDiagonal(5), {.of_array = 1e-6}));
    }
    EXPECT_TRUE(Expansion(CholeskyProgram("f16", "1,1", lower))
                    .KeepsResults(DominantDiagonal(1), {.of_array = 2e-3}));
    EXPECT_TRUE(Expansion(CholeskyProgram("f32", "2,0,0", lower)).KeepsResults(Fractions()));
  }
}

TEST(ExpandCholesky, FactorsSeveralBlocks) {
  EXPECT_TRUE(Expansion(CholeskyProgram("f64", "51,51", true))
                  .KeepsResults(DominantDiagonal(51), {.of_array = 1e-14}));
}

TEST(ExpandCholesky, GivesNanOnlyForTheMatrixThatIsNotPositiveDefinite) {
  constexpr double kMatrices[] = {4, 0, 2, 10, 1, 0, 2, 1};
  const Expansion cholesky(CholeskyProgram("f32", "2,2,2", true));
  const auto nan = testing::IsNan();
  EXPECT_THAT(Numbers(cholesky.Run([&](int64_t, int64_t i) { return kMatrices[i]; }).at(0)),
              testing::ElementsAre(2, 0, 1, 3, nan, nan, nan, nan));
}

TEST(ExpandTriangularSolve, SolvesEveryVariant) {
  for (const char* transpose : {"NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"}) {
    for (int flags = 0; flags < 8; ++flags) {
      const bool left = (flags & 1) != 0;
      const Expansion solve(absl::Substitute(R"(ENTRY e {
        a = c64[2,4,4] parameter(0)  b = c64[$0] parameter(1)
        ROOT r = c64[$0] triangular-solve(a, b), left_side=$1, lower=$2, unit_diagonal=$3, transpose_a=$4 })",
                                             left ? "2,4,3" : "2,3,4", left, (flags & 2) != 0,
                                             (flags & 4) != 0, transpose));
      EXPECT_TRUE(solve.KeepsResults(DominantDiagonal(4), {.of_array = 1e-6}));
    }
  }
}

TEST(ExpandTriangularSolve, SolvesSeveralBlocks) {
  const Expansion solve(R"(ENTRY e {
    a = f64[101,101] parameter(0)  b = f64[101,2] parameter(1)
    ROOT r = f64[101,2] triangular-solve(a, b), left_side=true, transpose_a=NO_TRANSPOSE })");
  EXPECT_TRUE(solve.KeepsResults(DominantDiagonal(101), {.of_array = 1e-14}));
}

std::string FftProgram(const std::string& kind, const std::string& from, const std::string& to,
                       const std::string& lengths) {
  return absl::Substitute(
      "ENTRY e { x = $1 parameter(0)  ROOT r = $2 fft(x), fft_type=$0, fft_length={$3} }", kind,
      from, to, lengths);
}

TEST(ExpandFft, TakesEveryKindOfLength) {
  // Short, two stages, a prime for one product, and primes for Bluestein alone and as a factor.
  for (const int length : {0, 1, 2, 15, 64, 74, 131, 262}) {
    const std::string shape = absl::StrCat("c128[2,", length, "]");
    const Expansion fft(
        FftProgram(length % 4 == 2 ? "IFFT" : "FFT", shape, shape, absl::StrCat(length)));
    EXPECT_TRUE(fft.KeepsResults(Fractions(), {.of_array = 1e-13}));
  }
}

TEST(ExpandFft, TakesEveryKindAndRank) {
  for (const std::string& program : {
           FftProgram("FFT", "c64[2,3,4,5]", "c64[2,3,4,5]", "3,4,5"),
           FftProgram("IFFT", "c64[2,3,4]", "c64[2,3,4]", "3,4"),
           FftProgram("RFFT", "f32[3,7]", "c64[3,4]", "7"),
           FftProgram("RFFT", "f32[2,3,6]", "c64[2,3,4]", "2,3,6"),
           FftProgram("RFFT", "f32[0,6]", "c64[0,4]", "6"),
           FftProgram("IRFFT", "c64[3,4]", "f32[3,7]", "7"),
           FftProgram("IRFFT", "c64[2,3,4]", "f32[2,3,6]", "3,6"),
           FftProgram("IRFFT", "c64[2,1]", "f32[2,1]", "1"),
           FftProgram("IRFFT", "c64[2,2]", "f32[2,2]", "2"),
       }) {
    EXPECT_TRUE(Expansion(program).KeepsResults(Fractions(), {.of_array = 1e-6}));
  }
}

TEST(ExpandFft, HasNoLongProductsForALargePrime) {
  const Expansion fft(FftProgram("FFT", "c64[1000003]", "c64[1000003]", "1000003"));
  ASSERT_TRUE(fft.Uses(hlo::Opcode::kDot));
  for (const auto& op : fft.module().entry->instructions) {
    if (op->opcode != hlo::Opcode::kDot) continue;
    EXPECT_LE(op->operand(0)->dims().back(), 32);
  }
}

TEST(ExpandBatchNorm, TakesAllThreeOps) {
  const Expansion norms(R"(ENTRY e {
    x = f32[3,4,5] parameter(0)  g = f32[3,4,5] parameter(1)
    scale = f32[4] parameter(2)  offset = f32[4] parameter(3)  mean = f32[4] parameter(4)
    variance = f32[4] abs(offset)
    i = f32[3,4,5] batch-norm-inference(x, scale, offset, mean, variance), epsilon=0.01, feature_index=1
    t = (f32[3,4,5], f32[4], f32[4]) batch-norm-training(x, scale, offset), epsilon=0.01, feature_index=1
    d = (f32[3,4,5], f32[4], f32[4]) batch-norm-grad(x, scale, mean, variance, g), epsilon=0.01, feature_index=1
    ROOT r = (f32[3,4,5], (f32[3,4,5], f32[4], f32[4]), (f32[3,4,5], f32[4], f32[4])) tuple(i, t, d) })");
  EXPECT_TRUE(norms.KeepsResults(Fractions(), {.of_array = 1e-5}));
}

}  // namespace
}  // namespace tensord::compiler
