// Fourier transforms. Without a library they take O(n log n) for every length too: Stockham's
// mixed-radix scheme with matrix products as its butterflies, and Bluestein's convolution for large
// prime factors.
#include <algorithm>
#include <bit>
#include <numbers>

#include "compiler/expanders/rare_ops.h"
#include "compiler/expanders/routines.h"
#include "core/array/float_format.h"

namespace tensord::compiler::expanders {
namespace {

constexpr int64_t kPreferredRadix = 32;
constexpr int64_t kMaxDirectLength = 128;  // Up to here a product beats Bluestein's three FFTs.
constexpr ElementType kExponentType = ElementType::kS64;

enum class Sign : int8_t { kForward = -1, kInverse = 1 };

// exp(sign 2 pi i exponent / order). The exponent is reduced exactly and the angle is f64, so the
// error does not grow with the length.
Expr RootsOfUnity(Expr exponent, int64_t order, Sign sign, ElementType type) {
  const double unit = static_cast<int>(sign) * 2 * std::numbers::pi / static_cast<double>(order);
  const Expr angle = Convert(exponent % order, ElementType::kF64) * unit;
  const ElementType part = RealPartType(type);
  return Binary(Opcode::kComplex, Convert(Cos(angle), part), Convert(Sin(angle), part));
}

// result[j, k] = RootsOfUnity(j * k).
Expr RootTable(Expr like, const Dims& dims, int64_t order, Sign sign) {
  const Expr exponent =
      Iota(*like.b, kExponentType, dims, 0) * Iota(*like.b, kExponentType, dims, 1);
  return RootsOfUnity(exponent, order, sign, like.type());
}

// The factor of `length` that the next stage takes.
int64_t Radix(int64_t length) {
  if (length <= kPreferredRadix) return length;
  for (int64_t radix = kPreferredRadix; radix > 1; --radix) {
    if (length % radix == 0) return radix;
  }
  for (int64_t radix = kPreferredRadix + 1; radix <= kMaxDirectLength; ++radix) {
    if (length % radix == 0) return radix;
  }
  return length;
}

Expr ScaleRows(Expr x, Expr factors) { return x * Broadcast(factors, x.dims(), {0}); }

Expr TransformColumns(Expr x, Sign sign);

// As jk = (j^2 + k^2 - (k - j)^2) / 2, the transform is a convolution between two multiplications
// by a chirp, and a convolution may be padded to a power of two.
Expr Bluestein(Expr x, Sign sign) {
  const int64_t n = x.dim(0);
  const auto padded = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(2 * n - 1)));
  const Expr j = Iota(*x.b, kExponentType, {n}, 0);
  const Expr chirp = RootsOfUnity(j * j, 2 * n, sign, x.type());
  const Expr filter = Conjugate(Concatenate(
      {Pad(chirp, 0, 0, padded - (2 * n - 1), 0), Reverse(Slice(chirp, 0, 1, n), 0)}, 0));
  const Expr response = TransformColumns(Reshape(filter, {padded, 1}), Sign::kForward);
  const Expr spectrum =
      TransformColumns(Pad(ScaleRows(x, chirp), 0, 0, padded - n, 0), Sign::kForward);
  const Expr convolved =
      TransformColumns(ScaleRows(spectrum, Reshape(response, {padded})), Sign::kInverse);
  return ScaleRows(Slice(convolved, 0, 0, n), chirp * (1.0 / static_cast<double>(padded)));
}

// The unscaled transform of each column of a matrix. Each stage moves one digit of the frequency
// from the rows to the columns, which leaves the result in natural order.
Expr TransformColumns(Expr x, Sign sign) {
  const Dims dims = x.dims();
  for (int64_t length = x.dim(0); length > 1;) {
    const int64_t radix = Radix(length);
    const int64_t rest = length / radix;
    x = Reshape(x, {radix, -1});
    x = radix > kMaxDirectLength ? Bluestein(x, sign)
                                 : MatMul(RootTable(x, {radix, radix}, radix, sign), x);
    if (rest > 1) {
      x = Reshape(x, {radix, rest, -1});
      x = x * Broadcast(RootTable(x, {radix, rest}, length, sign), x.dims(), {0, 1});
      x = Transpose(x, {1, 0, 2});
    }
    length = rest;
  }
  return Reshape(x, dims);
}

Expr TransformAxis(Expr x, int64_t axis, Sign sign) {
  const Expr leading = MoveAxis(x, axis, 0);
  const Expr transformed = TransformColumns(Reshape(leading, {leading.dim(0), -1}), sign);
  return MoveAxis(Reshape(transformed, leading.dims()), 0, axis);
}

// The whole spectrum of a real signal, from its first length / 2 + 1 terms.
Expr Mirrored(Expr half, int64_t length) {
  const Expr repeated = Slice(half, -1, 1, length - half.dim(-1) + 1);
  return Concatenate({half, Conjugate(Reverse(repeated, -1))}, -1);
}

Expr Forward(Expr x, Op fft) {
  x = TransformAxis(Convert(x, fft->type()), -1, Sign::kForward);
  x = Slice(x, -1, 0, fft->dims().back());
  for (int64_t axis = -2; axis >= -std::ssize(fft->get<hlo::FftSpec>().lengths); --axis) {
    x = TransformAxis(x, axis, Sign::kForward);
  }
  return x;
}

Expr Inverse(Expr x, Op fft) {
  const Dims& lengths = fft->get<hlo::FftSpec>().lengths;
  for (int64_t axis = -std::ssize(lengths); axis < -1; ++axis) {
    x = TransformAxis(x, axis, Sign::kInverse);
  }
  const double scale = 1.0 / static_cast<double>(Shape(x.type(), lengths).element_count());
  if (!IsComplex(fft->type())) {
    return RealPart(TransformAxis(Mirrored(x, lengths.back()), -1, Sign::kInverse)) * scale;
  }
  x = TransformAxis(x, -1, Sign::kInverse);
  return Binary(Opcode::kComplex, RealPart(x) * scale, Unary(Opcode::kImag, x) * scale);
}

// In a real signal's spectrum, the first and the middle term of the last axis mirror themselves
// along the other axes. The inverse ignores whatever part of them does not, but cuFFT may not.
Expr WithMirroredEnds(Expr half, const Dims& lengths) {
  Expr reals = BitcastConvert(half, RealPartType(half.type()));
  const int64_t last = half.rank() - 1;
  for (int64_t at = 0; at < half.dim(last); at += std::max<int64_t>(lengths.back() / 2, 1)) {
    if (2 * at % lengths.back() != 0) continue;
    const Expr end = Slice(reals, last, at, at + 1);
    Expr mirror = Select(Equal(IndexAlong(end, last + 1), 0), end, -end);
    for (int64_t axis = last + 1 - std::ssize(lengths); axis < last; ++axis) {
      mirror = Concatenate(
          {Slice(mirror, axis, 0, 1), Reverse(Slice(mirror, axis, 1, end.dim(axis)), axis)}, axis);
    }
    reals = DynamicUpdate(reals, last, Full(*half.b, kIndexType, {}, at), end * 0.5 + mirror * 0.5);
  }
  return reals;
}

Expr TransformByLibrary(Expr x, Op fft, const Routine& routine, const Target& target) {
  if (target.is_gpu() && !IsComplex(fft->type())) x = WithMirroredEnds(x, routine.lengths);
  const Expr y = Reshape(CallRoutine(routine, {x}).back(), fft->dims());
  if (!routine.inverse) return y;
  const double scale = 1.0 / static_cast<double>(Shape(y.type(), routine.lengths).element_count());
  return Times(y, Full(*y.b, RealPartType(y.type()), y.dims(), scale));
}

}  // namespace

Op ExpandFft(Builder& b, Op fft, const Job& job) {
  const Expr x{&b, fft->operand(0)};
  if (x.count() == 0 || fft->shape.element_count() == 0) {
    return b.Splat(fft->type(), 0, fft->dims());
  }
  const auto& spec = fft->get<hlo::FftSpec>();
  if (!CheckIndexable(b, fft, std::ranges::max(spec.lengths))) return nullptr;
  using Kind = hlo::FftSpec::Kind;
  const bool is_real = spec.kind == Kind::kRfft || spec.kind == Kind::kIrfft;
  const Routine routine = {
      .kind = is_real ? Routine::Kind::kRealFft : Routine::Kind::kFft,
      .type = IsComplex(x.type()) ? x.type() : fft->type(),
      .batch = Shape(x.type(), {x.dims().begin(), x.dims().end() - std::ssize(spec.lengths)})
                   .element_count(),
      .lengths = spec.lengths,
      .inverse = spec.kind == Kind::kIfft || spec.kind == Kind::kIrfft};
  if (SuitsLibrary(routine, job)) return TransformByLibrary(x, fft, routine, job.target).op;
  return (routine.inverse ? Inverse(x, fft) : Forward(x, fft)).op;
}

}  // namespace tensord::compiler::expanders
