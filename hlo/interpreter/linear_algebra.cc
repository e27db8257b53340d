// Cholesky factors, triangular solves and Fourier transforms, all in c128.
#include <cmath>
#include <complex>
#include <limits>
#include <numbers>
#include <utility>
#include <vector>

#include "core/base/status_macros.h"
#include "hlo/interpreter/kernels.h"
#include "hlo/verify/shape_inference.h"

namespace tensord::hlo::interpreter {
namespace {

using Complex = std::complex<double>;
using Vector = std::vector<Complex>;

// One matrix of a batch, or its transpose.
struct Matrix {
  Matrix(const Array& of, int64_t batch, bool transposed)
      : array(of),
        rows(of.dims()[of.rank() - 2]),
        columns(of.dims().back()),
        start(batch * rows * columns),
        row_stride(columns) {
    if (!transposed) return;
    std::swap(rows, columns);
    std::swap(row_stride, column_stride);
  }

  Complex operator()(int64_t i, int64_t j) const { return array[Offset(i, j)].complex(); }
  void Set(int64_t i, int64_t j, Complex value) const { array.Set(Offset(i, j), value); }
  int64_t Offset(int64_t i, int64_t j) const { return start + i * row_stride + j * column_stride; }

  const Array& array;
  int64_t rows;
  int64_t columns;
  int64_t start;
  int64_t row_stride;
  int64_t column_stride = 1;
};

int64_t MatrixCount(const Array& array) {
  return array.size() / (array.dims()[array.rank() - 2] * array.dims().back());
}

// Real operands must not meet the zero imaginary part, which would turn an infinity into NaN.
Complex Product(Complex a, Complex b) {
  return a.imag() == 0 && b.imag() == 0 ? a.real() * b.real() : a * b;
}
Complex Ratio(Complex a, Complex b) {
  return a.imag() == 0 && b.imag() == 0 ? a.real() / b.real() : a / b;
}

// A matrix that is not positive definite gives NaN throughout.
Vector LowerFactor(const Matrix& a) {
  const int64_t n = a.rows;
  Vector l(n * n);
  for (int64_t i = 0; i < n; ++i) {
    for (int64_t j = 0; j <= i; ++j) {
      Complex rest = a(i, j);
      for (int64_t k = 0; k < j; ++k) rest -= Product(l[i * n + k], std::conj(l[j * n + k]));
      if (i == j && !(rest.real() > 0))
        return Vector(n * n, std::numeric_limits<double>::quiet_NaN());
      l[i * n + j] = i == j ? std::sqrt(rest.real()) : rest / l[j * n + j].real();
    }
  }
  return l;
}

// Splits the sum by the smallest factor of its length. `sign` is that of the exponent.
Vector Transformed(const Vector& x, double sign) {
  const size_t n = x.size();
  if (n == 1) return x;
  size_t factor = 2;
  while (n % factor != 0) ++factor;
  Vector roots(n);
  for (size_t k = 0; k < n; ++k) {
    roots[k] = std::polar(
        1.0, sign * 2 * std::numbers::pi * static_cast<double>(k) / static_cast<double>(n));
  }
  Vector result(n);
  Vector part(n / factor);
  for (size_t r = 0; r < factor; ++r) {
    for (size_t i = 0; i < part.size(); ++i) part[i] = x[i * factor + r];
    const Vector spectrum = Transformed(part, sign);
    for (size_t k = 0; k < n; ++k) result[k] += spectrum[k % part.size()] * roots[r * k % n];
  }
  return result;
}

// A real signal's spectrum is symmetric, so either array may hold only the first half of a row.
void TransformRows(const Array& from, const Array& to, int64_t axis, int64_t length, bool inverse) {
  const Dims others = OtherDimensions(from.rank(), {axis});
  const Dims from_rows = Offsets(from.view(others));
  const Dims to_rows = Offsets(to.view(others));
  const Dims from_row = Offsets(from.view({axis}));
  const Dims to_row = Offsets(to.view({axis}));
  Vector x(length);
  for (size_t row = 0; row < from_rows.size(); ++row) {
    for (int64_t i = 0; i < length; ++i) {
      x[i] = i < std::ssize(from_row) ? from[from_rows[row] + from_row[i]].complex()
                                      : std::conj(x[length - i]);
    }
    const Vector y = Transformed(x, inverse ? 1 : -1);
    for (size_t i = 0; i < to_row.size(); ++i) {
      to.Set(to_rows[row] + to_row[i], inverse ? y[i] / static_cast<double>(length) : y[i]);
    }
  }
}

}  // namespace

absl::Status Cholesky(const Step& step) {
  const bool upper = !step.op.get<TriangularSpec>().lower;
  for (int64_t batch = 0; batch < MatrixCount(step.out[0]); ++batch) {
    const Vector factor = LowerFactor(Matrix(step.in[0], batch, upper));
    const Matrix out(step.out[0], batch, upper);
    for (int64_t i = 0; i < std::ssize(factor); ++i) out.Set(i / out.rows, i % out.rows, factor[i]);
  }
  return absl::OkStatus();
}

absl::Status TriangularSolve(const Step& step) {
  const auto& spec = step.op.get<TriangularSpec>();
  // x a = b is the transpose of a' x' = b'.
  const bool transposed = (spec.transpose != TriangularSpec::Transpose::kNone) == spec.left_side;
  const bool forward = spec.lower != transposed;
  const bool conjugated = spec.transpose == TriangularSpec::Transpose::kAdjoint;
  for (int64_t batch = 0; batch < MatrixCount(step.out[0]); ++batch) {
    const Matrix a(step.in[0], batch, transposed);
    const Matrix b(step.in[1], batch, !spec.left_side);
    const Matrix out(step.out[0], batch, !spec.left_side);
    const auto entry = [&](int64_t i, int64_t j) {
      return conjugated ? std::conj(a(i, j)) : a(i, j);
    };
    const auto in_order = [&](int64_t i) { return forward ? i : a.rows - 1 - i; };
    Vector x(a.rows);
    for (int64_t column = 0; column < b.columns; ++column) {
      for (int64_t solved = 0; solved < a.rows; ++solved) {
        const int64_t i = in_order(solved);
        Complex rest = b(i, column);
        for (int64_t k = 0; k < solved; ++k) rest -= Product(entry(i, in_order(k)), x[k]);
        x[solved] = spec.unit_diagonal ? rest : Ratio(rest, entry(i, i));
        out.Set(i, column, x[solved]);
      }
    }
  }
  return absl::OkStatus();
}

absl::Status Fft(const Step& step) {
  const auto& [kind, lengths] = step.op.get<FftSpec>();
  const bool inverse = kind == FftSpec::Kind::kIfft || kind == FftSpec::Kind::kIrfft;
  const int64_t count = std::ssize(lengths);
  // The last axis, whose size may change, goes first on the way there and last on the way back.
  TD_ASSIGN_OR_RETURN(const Array work,
                      Array::Zeros(ElementType::kC128, (inverse ? step.in : step.out)[0].dims()));
  for (int64_t turn = 0; turn < count; ++turn) {
    const int64_t i = inverse ? turn : count - 1 - turn;
    TransformRows(turn == 0 ? step.in[0] : work, turn == count - 1 ? step.out[0] : work,
                  work.rank() - count + i, lengths[i], inverse);
  }
  return absl::OkStatus();
}

}  // namespace tensord::hlo::interpreter
