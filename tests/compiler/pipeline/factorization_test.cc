// The custom calls behind jnp.linalg, compiled and checked by the equations that define them.
#include <absl/strings/substitute.h>

#include <complex>
#include <limits>
#include <numeric>
#include <random>

#include "core/array/float_format.h"
#include "hlo/ir/scalar.h"
#include "tests/compiler/pipeline/helpers.h"

namespace tensord {
namespace {

using Number = std::complex<double>;
using testing::HasSubstr;
using testing::Pointwise;

struct Matrix {
  Matrix(int64_t row_count, int64_t column_count,
         const std::function<Number(int64_t, int64_t)>& element)
      : rows(row_count), columns(column_count) {
    for (int64_t i = 0; i < rows * columns; ++i)
      values.push_back(element(i / columns, i % columns));
  }
  Number operator()(int64_t i, int64_t j) const { return values[i * columns + j]; }

  int64_t rows;
  int64_t columns;
  std::vector<Number> values;
};

Matrix operator*(const Matrix& a, const Matrix& b) {
  return {a.rows, b.columns, [&](int64_t i, int64_t j) {
            Number sum;
            for (int64_t k = 0; k < a.columns; ++k) sum += a(i, k) * b(k, j);
            return sum;
          }};
}

Matrix AdjointOf(const Matrix& a) {
  return {a.columns, a.rows, [&](int64_t i, int64_t j) { return std::conj(a(j, i)); }};
}

Matrix Identity(int64_t size) {
  return {size, size, [](int64_t i, int64_t j) { return i == j ? 1 : 0; }};
}

// The largest difference, as a share of the largest expected element. NaN if there is one.
double Distance(const Matrix& actual, const Matrix& expected) {
  double largest = std::numeric_limits<double>::min();
  double worst = 0;
  for (size_t i = 0; i < expected.values.size(); ++i) {
    largest = std::max(largest, std::abs(expected.values[i]));
    const double difference = std::abs(actual.values.at(i) - expected.values[i]);
    if (difference > worst || std::isnan(difference)) worst = difference;
  }
  return worst / largest;
}

Literal Stacked(ElementType type, const std::vector<Matrix>& batch) {
  Literal literal = *Literal::Zeros({type, {std::ssize(batch), batch[0].rows, batch[0].columns}});
  int64_t position = 0;
  for (const Matrix& matrix : batch) {
    for (const Number value : matrix.values) {
      hlo::Scalar::FromComplex(type, value).Store(literal.mutable_bytes().data(), position++);
    }
  }
  return literal;
}

// One item of a batch of matrices, or of vectors as a column.
Matrix ItemOf(const Literal& batch, int64_t item) {
  const Shape& shape = batch.shape();
  const int64_t columns = shape.rank() == 3 ? shape.dim(2) : 1;
  return {
      shape.dim(1), columns, [&](int64_t i, int64_t j) {
        const int64_t position = (item * shape.dim(1) + i) * columns + j;
        return hlo::Scalar::Load(shape.element_type(), batch.bytes().data(), position).complex();
      }};
}

// Ordinary, huge, tiny, of rank one, with one repeated eigenvalue, and zero.
Literal HardBatch(ElementType type, int64_t rows, int64_t columns) {
  std::mt19937 engine(rows * 100 + columns);
  const auto random = [&](int64_t m, int64_t n, double scale) {
    std::normal_distribution<double> normal(0, scale);
    return Matrix(m, n, [&](int64_t, int64_t) {
      return Number{normal(engine), IsComplex(type) ? normal(engine) : 0};
    });
  };
  const Matrix ones_and_diagonal(rows, columns,
                                 [](int64_t i, int64_t j) { return i == j ? 3 : 1; });
  const Matrix u = random(std::max(rows, columns), 1, 1);
  const Matrix rank_one(rows, columns,
                        [&](int64_t i, int64_t j) { return u(i, 0) * std::conj(u(j, 0)); });
  return Stacked(type, {random(rows, columns, 1),
                        random(rows, columns, 1e25),
                        random(rows, columns, 1e-25),
                        rank_one,
                        ones_and_diagonal,
                        {rows, columns, [](int64_t, int64_t) { return 0; }}});
}

double ToleranceOf(ElementType type) {
  return RealPartType(type) == ElementType::kF64 ? 4e-14 : 2e-5;
}

// The parameter says whether libraries may be used.
class Factorization : public testing::TestWithParam<bool> {
 protected:
  static absl::StatusOr<std::vector<Literal>> RunProgram(const std::string& program,
                                                         const std::vector<Literal>& arguments) {
    return RunCompiled(*TestDevice(TestDeviceName()), program, arguments,
                       {.backend_options = {{"vendor_libraries", GetParam() ? "true" : "false"}}});
  }

  static absl::StatusOr<std::vector<Literal>> Call(const std::string& target, const Literal& a,
                                                   const std::vector<Shape>& results,
                                                   const std::string& config = "") {
    return RunProgram(
        absl::Substitute(R"(ENTRY e { a = $0 parameter(0)
        r = $1 custom-call(a), custom_call_target="$2", backend_config="$3" })",
                         a.shape().ToString(), Shape::Tuple(results).ToString(), target, config),
        {a});
  }

  static absl::StatusOr<std::vector<Literal>> Eigh(const Literal& a, const std::string& config) {
    const Shape& shape = a.shape();
    const Shape values(RealPartType(shape.element_type()), {shape.dim(0), shape.dim(1)});
    return Call("Eigh", a, {shape, values}, config);
  }
};

INSTANTIATE_TEST_SUITE_P(Libraries, Factorization, testing::Bool());

TEST_P(Factorization, QrGivesAUnitaryAndATriangle) {
  using enum ElementType;
  const std::tuple<ElementType, int64_t, int64_t> cases[] = {
      {kF32, 1, 1}, {kC64, 3, 7}, {kF64, 41, 35}, {kC128, 33, 36}, {kF32, 0, 2}};
  for (const auto& [type, m, n] : cases) {
    const int64_t k = std::min(m, n);
    const Literal input = HardBatch(type, m, n);
    ASSERT_OK_AND_ASSIGN(const auto results,
                         RunProgram(absl::Substitute(R"(ENTRY e {
        a = $0[6,$1,$2] parameter(0)
        qr = ($0[6,$1,$2], $0[6,$3]) custom-call(a), custom_call_target="Qr"
        vectors = slice(qr#0), slice={[0:6], [0:$1], [0:$3]}
        q = $0[6,$1,$3] custom-call(vectors, qr#1),
            custom_call_target="ProductOfElementaryHouseholderReflectors"
        both = tuple(q, qr#0) })",
                                                     std::string(Name(type)), m, n, k),
                                    {input}));
    for (int64_t item = 0; item < 6; ++item) {
      SCOPED_TRACE(absl::StrCat(input.shape().ToString(), " item ", item));
      const Matrix q = ItemOf(results[0], item);
      const Matrix packed = ItemOf(results[1], item);
      const Matrix r(k, n, [&](int64_t i, int64_t j) { return i <= j ? packed(i, j) : 0; });
      EXPECT_LE(Distance(q * r, ItemOf(input, item)), ToleranceOf(type));
      EXPECT_LE(Distance(AdjointOf(q) * q, Identity(k)), ToleranceOf(type));
    }
  }
}

TEST_P(Factorization, QrHasLapacksSigns) {
  const Matrix a(2, 2, [](int64_t i, int64_t j) { return std::array{3, 5, 4, 0}[2 * i + j]; });
  ASSERT_OK_AND_ASSIGN(const auto results, RunProgram(R"(ENTRY e { a = f64[1,2,2] parameter(0)
      qr = (f64[1,2,2], f64[1,2]) custom-call(a), custom_call_target="Qr" })",
                                                      {Stacked(ElementType::kF64, {a})}));
  const auto near = testing::DoubleNear(1e-14);
  const std::span<const double> packed = *results[0].values<double>();
  const std::span<const double> taus = *results[1].values<double>();
  EXPECT_THAT(std::vector(packed.begin(), packed.end()), Pointwise(near, {-5.0, -3.0, 0.5, -4.0}));
  EXPECT_THAT(std::vector(taus.begin(), taus.end()), Pointwise(near, {1.6, 0.0}));
}

TEST_P(Factorization, EighDiagonalizesTheChosenTriangle) {
  using enum ElementType;
  const std::tuple<ElementType, int64_t, bool> cases[] = {
      {kF32, 1, true}, {kC64, 6, false}, {kF32, 37, false}, {kF64, 20, true}, {kC128, 9, true}};
  for (const auto& [type, n, lower] : cases) {
    const Literal input = HardBatch(type, n, n);
    ASSERT_OK_AND_ASSIGN(const auto results, Eigh(input, lower ? "1,1,100,1e-6" : "0,1,100,1e-6"));
    for (int64_t item = 0; item < 6; ++item) {
      SCOPED_TRACE(absl::StrCat(input.shape().ToString(), " item ", item));
      const Matrix given = lower ? ItemOf(input, item) : AdjointOf(ItemOf(input, item));
      const Matrix a(n, n, [&](int64_t i, int64_t j) {
        return i == j ? given(i, i).real() : i > j ? given(i, j) : std::conj(given(j, i));
      });
      const Matrix v = ItemOf(results[0], item);
      const Matrix w = ItemOf(results[1], item);
      const Matrix scaled(n, n, [&](int64_t i, int64_t j) { return v(i, j) * w(j, 0); });
      EXPECT_LE(Distance(scaled * AdjointOf(v), a), ToleranceOf(type));
      EXPECT_LE(Distance(AdjointOf(v) * v, Identity(n)), ToleranceOf(type));
      EXPECT_TRUE(std::ranges::is_sorted(w.values, {}, [](Number z) { return z.real(); }));
    }
  }
}

TEST_P(Factorization, LuGivesTrianglesOfThePermutedRows) {
  using enum ElementType;
  const std::tuple<ElementType, int64_t, int64_t> cases[] = {
      {kF32, 1, 1}, {kC64, 3, 7}, {kF64, 41, 35}, {kC128, 33, 36}, {kF32, 20, 20}, {kF32, 2, 0}};
  for (const auto& [type, m, n] : cases) {
    const int64_t k = std::min(m, n);
    const Literal input = HardBatch(type, m, n);
    ASSERT_OK_AND_ASSIGN(const auto results, Call("LuDecomposition", input,
                                                  {input.shape(), {kS32, {6, k}}, {kS32, {6, m}}}));
    for (int64_t item = 0; item < 6; ++item) {
      SCOPED_TRACE(absl::StrCat(input.shape().ToString(), " item ", item));
      const std::span<const int32_t> order = results[2].values<int32_t>()->subspan(item * m, m);
      std::vector<int32_t> swapped(m);
      std::iota(swapped.begin(), swapped.end(), 0);
      for (int64_t i = 0; i < k; ++i) {
        std::swap(swapped[i], swapped.at((*results[1].values<int32_t>())[item * k + i]));
      }
      ASSERT_THAT(order, testing::ElementsAreArray(swapped));
      const Matrix a = ItemOf(input, item);
      const Matrix packed = ItemOf(results[0], item);
      const Matrix l(m, k, [&](int64_t i, int64_t j) { return i > j ? packed(i, j) : i == j; });
      const Matrix u(k, n, [&](int64_t i, int64_t j) { return i <= j ? packed(i, j) : 0; });
      const Matrix permuted(m, n, [&](int64_t i, int64_t j) { return a(order[i], j); });
      EXPECT_LE(Distance(l * u, permuted), ToleranceOf(type));
      for (const Number factor : l.values) EXPECT_LE(std::abs(factor), 1.5);
    }
  }
}

TEST_P(Factorization, SvdGivesOrthonormalVectorsAndSortedValues) {
  using enum ElementType;
  const std::tuple<ElementType, int64_t, int64_t, bool> cases[] = {
      {kF32, 1, 1, false},  {kC64, 3, 7, true},     {kF32, 9, 5, false}, {kF64, 41, 35, true},
      {kF32, 40, 40, true}, {kC128, 33, 36, false}, {kF32, 2, 0, true}};
  for (const auto& [type, m, n, all] : cases) {
    const int64_t k = std::min(m, n);
    const Literal input = HardBatch(type, m, n);
    const Shape values(RealPartType(type), {6, k});
    ASSERT_OK_AND_ASSIGN(
        const auto results,
        Call("Svd", input, {values, {type, {6, m, all ? m : k}}, {type, {6, all ? n : k, n}}},
             all ? "all_vectors" : "thin_vectors"));
    ASSERT_OK_AND_ASSIGN(const auto alone, Call("Svd", input, {values}, "no_vectors"));
    for (int64_t item = 0; item < 6; ++item) {
      SCOPED_TRACE(absl::StrCat(input.shape().ToString(), " item ", item));
      const Matrix s = ItemOf(results[0], item);
      const Matrix u = ItemOf(results[1], item);
      const Matrix vh = ItemOf(results[2], item);
      const Matrix diagonal(u.columns, vh.rows,
                            [&](int64_t i, int64_t j) { return i == j ? s(i, 0) : 0; });
      EXPECT_LE(Distance(u * diagonal * vh, ItemOf(input, item)), 2 * ToleranceOf(type));
      EXPECT_LE(Distance(AdjointOf(u) * u, Identity(u.columns)), ToleranceOf(type));
      EXPECT_LE(Distance(vh * AdjointOf(vh), Identity(vh.rows)), ToleranceOf(type));
      EXPECT_LE(Distance(ItemOf(alone[0], item), s), ToleranceOf(type));
      EXPECT_TRUE(std::ranges::is_sorted(s.values, {}, [](Number z) { return -z.real(); }));
      for (const Number value : s.values) EXPECT_GE(value.real(), 0);
    }
  }
}

TEST_P(Factorization, CholeskyAndItsSolvesUndoAProduct) {
  using enum ElementType;
  for (const auto& [type, n] : {std::pair(kF32, 50), {kC64, 12}, {kF64, 9}, {kC128, 2}}) {
    const Matrix x = ItemOf(HardBatch(type, n, n), 0);
    const Matrix square = x * AdjointOf(x);
    const auto shifted = [&, size = n](double scale) {
      return Matrix(size, size, [&](int64_t i, int64_t j) {
        return scale * (square(i, j) + 1.0 * size * (i == j));
      });
    };
    const Literal input = Stacked(type, {shifted(1), shifted(1e25), shifted(1e-25), shifted(-1)});
    ASSERT_OK_AND_ASSIGN(const auto results,
                         RunProgram(absl::Substitute(R"(ENTRY e {
        a = $0 parameter(0)  l = cholesky(a), lower=true  u = cholesky(a), lower=false
        left = triangular-solve(l, a), left_side=true, lower=true
        right = triangular-solve(l, a), lower=true, transpose_a=ADJOINT
        first = slice(l), slice={[0:1], [0:$1], [0:$1]}  column = slice(a), slice={[0:1], [0:$1], [0:1]}
        one = triangular-solve(first, column), left_side=true, lower=true
        all = tuple(l, u, left, right, one) })",
                                                     input.shape().ToString(), n),
                                    {input}));
    for (int64_t item = 0; item < 3; ++item) {
      SCOPED_TRACE(absl::StrCat(input.shape().ToString(), " item ", item));
      const Matrix l = ItemOf(results[0], item);
      EXPECT_LE(Distance(l * AdjointOf(l), ItemOf(input, item)), ToleranceOf(type));
      EXPECT_LE(Distance(ItemOf(results[1], item), AdjointOf(l)), ToleranceOf(type));
      EXPECT_LE(Distance(ItemOf(results[2], item), AdjointOf(l)), ToleranceOf(type));
      EXPECT_LE(Distance(ItemOf(results[3], item), l), ToleranceOf(type));
    }
    const Matrix column(n, 1, [&](int64_t i, int64_t) { return ItemOf(input, 0)(i, 0); });
    EXPECT_LE(Distance(ItemOf(results[0], 0) * ItemOf(results[4], 0), column), ToleranceOf(type));
    for (const Number value : ItemOf(results[0], 3).values) EXPECT_TRUE(std::isnan(value.real()));
  }
}

TEST_P(Factorization, EigAndSchurSatisfyTheirEquations) {
  using enum ElementType;
  for (const auto& [type, n] :
       {std::pair(kF32, 17), {kC64, 5}, {kF64, 12}, {kC128, 1}, {kF32, 0}}) {
    const Literal input = HardBatch(type, n, n);
    const Shape vectors(RealPartType(type) == kF64 ? kC128 : kC64, {6, n, n});
    ASSERT_OK_AND_ASSIGN(
        const auto eig,
        Call("Eig", input, {{vectors.element_type(), {6, n}}, vectors, vectors}, "all_vectors"));
    ASSERT_OK_AND_ASSIGN(const auto schur,
                         Call("Schur", input, {input.shape(), input.shape()}, "all_vectors"));
    for (int64_t item = 0; item < 6; ++item) {
      SCOPED_TRACE(absl::StrCat(input.shape().ToString(), " item ", item));
      const Matrix a = ItemOf(input, item);
      const Matrix w = ItemOf(eig[0], item);
      const Matrix diagonal(n, n, [&](int64_t i, int64_t j) { return i == j ? w(i, 0) : 0; });
      const Matrix left = AdjointOf(ItemOf(eig[1], item));
      const Matrix right = ItemOf(eig[2], item);
      EXPECT_LE(Distance(left * a, diagonal * left), ToleranceOf(type));
      EXPECT_LE(Distance(a * right, right * diagonal), ToleranceOf(type));
      const Matrix z = ItemOf(schur[1], item);
      EXPECT_LE(Distance(z * ItemOf(schur[0], item) * AdjointOf(z), a), ToleranceOf(type));
      EXPECT_LE(Distance(AdjointOf(z) * z, Identity(n)), ToleranceOf(type));
    }
  }
}

TEST_P(Factorization, AMatrixThatIsNotFiniteGivesNanAndSparesTheOthers) {
  constexpr ElementType kType = ElementType::kF32;
  for (const int64_t n : {5, 40}) {
    const auto with = [&](double bad) {
      return Matrix(n, n, [&](int64_t i, int64_t j) { return i + j == 3 ? bad : 2.0 * (i == j); });
    };
    const Literal input = Stacked(kType, {with(NAN), with(INFINITY), with(0)});
    ASSERT_OK_AND_ASSIGN(const auto eigh, Eigh(input, "1,1,100,1e-6"));
    ASSERT_OK_AND_ASSIGN(const auto svd, Call("Svd", input, {{kType, {3, n}}}, "no_vectors"));
    ASSERT_OK_AND_ASSIGN(const auto eig,
                         Call("Eig", input, {{ElementType::kC64, {3, n}}}, "no_vectors"));
    for (const Literal& values : {eigh[1], svd[0], eig[0]}) {
      for (int64_t i = 0; i < n; ++i) {
        EXPECT_TRUE(std::isnan(ItemOf(values, 0)(i, 0).real()));
        EXPECT_TRUE(std::isnan(ItemOf(values, 1)(i, 0).real()));
        EXPECT_NEAR(ItemOf(values, 2)(i, 0).real(), 2, 1e-5);
      }
    }
  }
}

TEST_P(Factorization, NanSpreadsThroughLuAndQr) {
  using enum ElementType;
  constexpr int64_t kSize = 12;
  const Matrix clean = ItemOf(HardBatch(kF32, kSize, kSize), 0);
  const Literal input = Stacked(
      kF32,
      {{kSize, kSize, [&](int64_t i, int64_t j) { return i == 0 && j == 5 ? NAN : clean(i, j); }}});
  const Shape order(kS32, {1, kSize});
  ASSERT_OK_AND_ASSIGN(const auto lu,
                       Call("LuDecomposition", input, {input.shape(), order, order}));
  ASSERT_OK_AND_ASSIGN(const auto qr, Call("Qr", input, {input.shape(), {kF32, {1, kSize}}}));
  for (const Literal& packed : {lu[0], qr[0]}) {
    EXPECT_TRUE(std::isnan(ItemOf(packed, 0)(kSize - 1, kSize - 1).real()));
    EXPECT_TRUE(std::isfinite(ItemOf(packed, 0)(0, 0).real()));
  }
}

// The inverse of a real transform gets spectra that no real signal has.
TEST_P(Factorization, FourierTransformsAgreeWithTheInterpreter) {
  for (const char* body :
       {"c64[3,101] parameter(0)  y = fft(x), fft_type=FFT, fft_length={101}",
        "c128[2,6,70] parameter(0)  y = fft(x), fft_type=IFFT, fft_length={6,70}",
        "f32[5,4,7] parameter(0)  y = fft(x), fft_type=RFFT, fft_length={5,4,7}",
        "f32[3,33] parameter(0)  y = fft(x), fft_type=RFFT, fft_length={33}",
        "f64[2,1] parameter(0)  y = fft(x), fft_type=RFFT, fft_length={1}",
        "c64[3,1] parameter(0)  y = fft(x), fft_type=IRFFT, fft_length={1}",
        "c64[3,65] parameter(0)  y = fft(x), fft_type=IRFFT, fft_length={128}",
        "c64[2,16,9] parameter(0)  y = fft(x), fft_type=IRFFT, fft_length={16,16}",
        "c128[3,5,4] parameter(0)  y = fft(x), fft_type=IRFFT, fft_length={3,5,7}"}) {
    const std::string program = absl::StrCat("ENTRY e { x = ", body, " }");
    const hlo::Module module = ParseOrFail(program);
    const std::vector<Literal> arguments = RandomArguments(module, 1);
    ASSERT_OK_AND_ASSIGN(const auto results, RunProgram(program, arguments));
    EXPECT_TRUE(LiteralsMatch(results, InterpretOrFail(module, arguments), Tolerance::kSum))
        << body;
  }
}

TEST(Routines, TakeComplexArraysAsTheyLie) {
  const Plan plan = GpuPlanOf(Entry(R"(x = c64[64,100] parameter(0)
      y = fft(x), fft_type=FFT, fft_length={100}  z = fft(y), fft_type=FFT, fft_length={64,100})"));
  EXPECT_EQ(StepsOf<RoutineStep>(plan.steps).size(), 2);
  EXPECT_EQ(plan.steps.size(), 2);
}

TEST(Routines, GoToLibrariesUnlessTheirMatricesAreTiny) {
  const auto calls = [](const char* dims, const Target& target) {
    const std::string body = absl::StrCat("a = f32[", dims, "] parameter(0)  l = cholesky(a)");
    return StepsOf<RoutineStep>(PlanOf(Entry(body), {}, target).steps).size();
  };
  for (const Target& target : {FixedCpu(), *TargetNamed("sm_90")}) {
    EXPECT_EQ(calls("100,100", target), 1);
    EXPECT_EQ(calls("1000,3,3", target), 0);
  }
  EXPECT_EQ(calls("100,100", *TargetNamed("gfx90a")), 0);
}

TEST_P(Factorization, UnsortedEighLeavesADiagonalInPlaceAndKeepsNanToItsMatrix) {
  const Matrix diagonal(3, 3, [](int64_t i, int64_t j) { return i == j ? 6 - 3 * i : 0; });
  const Matrix broken(3, 3, [](int64_t i, int64_t) { return i == 2 ? NAN : 1; });
  ASSERT_OK_AND_ASSIGN(const auto results,
                       Eigh(Stacked(ElementType::kF32, {diagonal, broken}), "1,0,100,1e-6"));
  EXPECT_EQ(Distance(ItemOf(results[0], 0), Identity(3)), 0);
  EXPECT_THAT(ItemOf(results[1], 0).values, testing::ElementsAre(6.0, 3.0, 0.0));
  for (const Number value : ItemOf(results[1], 1).values) EXPECT_TRUE(std::isnan(value.real()));
}

TEST_P(Factorization, ApproxTopKIsExactWithAnyComparator) {
  const Literal x = *Literal::FromValues<int32_t>({4, 1}, {-7, 5, 1, 5});
  const std::pair<const char*, std::vector<int32_t>> cases[] = {
      {"compare(a, b), direction=GT", {1, 3}},
      {"compare(a, b), direction=LT", {0, 2}},
      {"abs(a)  y = abs(b)  z = compare(x, y), direction=GT", {0, 1}}};
  for (const auto& [comparison, expected] : cases) {
    ASSERT_OK_AND_ASSIGN(const auto results, RunProgram(absl::Substitute(R"(
      before { a = s32[] parameter(0)  b = s32[] parameter(1)  i = s32[] parameter(2)
               j = s32[] parameter(3)  x = $0 }
      ENTRY e { x = s32[4,1] parameter(0)  i = s32[4,1] iota(), iota_dimension=0  z = s32[] constant(0)
        top = (s32[2,1], s32[2,1]) custom-call(x, i, z, z), custom_call_target="ApproxTopK",
            called_computations={before}, backend_config={reduction_dim = 0 : i64, top_k = 2 : i64} })",
                                                                         comparison),
                                                        {x}));
    EXPECT_TRUE(results.at(1) == *Literal::FromValues<int32_t>({2, 1}, expected)) << comparison;
  }
}

TEST_P(Factorization, WrongCallsAreRefusedByName) {
  const std::pair<const char*, const char*> cases[] = {
      {R"(f32[] custom-call(), custom_call_target="Qr")", "Qr: expected 1 operands, got 0"},
      {R"(f32[] custom-call(v), custom_call_target="Qr")", "complex matrices, got f32[4]"},
      {R"(f32[] custom-call(a), custom_call_target="Qr")",
       "expected (f32[2,3], f32[2]), got f32[]"},
      {R"(f32[] custom-call(a), custom_call_target="Eigh")", "expected f32[3,3], got f32[2,3]"},
      {R"((f32[2,2], f32[2]) custom-call(s), custom_call_target="Eigh")", "a backend_config"},
      {R"(f32[2,2] custom-call(s, v), custom_call_target="ProductOfElementaryHouseholderReflectors")",
       "operand 1: expected f32[2], got f32[4]"},
      {R"(f32[2] custom-call(v, v), custom_call_target="ApproxTopK")", "a comparator"},
      {R"(f32[2] custom-call(a), custom_call_target="Svd")", "no_vectors or thin_vectors"},
      {R"(f32[2] custom-call(a), custom_call_target="Eig")", "expected f32[3,3], got f32[2,3]"},
      {R"(f32[2] custom-call(a), custom_call_target="LuDecomposition")", "s32[2], s32[2])"}};
  for (const auto& [call, message] : cases) {
    EXPECT_THAT(RunProgram(absl::Substitute(R"(ENTRY e { a = f32[2,3] parameter(0)
        s = f32[2,2] parameter(1)  v = f32[4] parameter(2)  r = $0 })",
                                            call),
                           {}),
                StatusIs(absl::StatusCode::kInvalidArgument, HasSubstr(message)));
  }
}

}  // namespace
}  // namespace tensord
