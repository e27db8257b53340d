// Arithmetic on vectors of floats. The files that include this are compiled for different
// instruction sets, so all of it is templates on the lane count: the linker must not merge them.
#pragma once

#include <cstdint>

namespace tensord::backends {

// g++ mishandles a vector whose size depends on a template's parameter.
template <int kLanes>
struct VectorTypes;
template <>
struct VectorTypes<4> {
  using Floats = float __attribute__((vector_size(16)));
  using Bits = uint32_t __attribute__((vector_size(16)));
};
template <>
struct VectorTypes<8> {
  using Floats = float __attribute__((vector_size(32)));
  using Bits = uint32_t __attribute__((vector_size(32)));
};
template <>
struct VectorTypes<16> {
  using Floats = float __attribute__((vector_size(64)));
  using Bits = uint32_t __attribute__((vector_size(64)));
};

template <int kLanes>
struct VectorMath {
  using Floats = typename VectorTypes<kLanes>::Floats;
  using Bits = typename VectorTypes<kLanes>::Bits;

  static constexpr float kInfinity = __builtin_inff();

  static int64_t Least(int64_t a, int64_t b) { return a < b ? a : b; }

  static Floats Splat(float value) { return value - Floats{}; }

  static Floats Load(const float* address) {
    Floats value;
    __builtin_memcpy(&value, address, sizeof value);
    return value;
  }

  static void Store(float* address, Floats value) {
    __builtin_memcpy(address, &value, sizeof value);
  }

  // These touch only the first `count` lanes' memory.
  static Floats LoadSome(const float* address, int64_t count) {
    if (count >= kLanes) return Load(address);
    float lanes[kLanes] = {};
    for (int64_t i = 0; i < count; ++i) lanes[i] = address[i];
    return Load(lanes);
  }

  static void StoreSome(float* address, int64_t count, Floats value) {
    if (count >= kLanes) return Store(address, value);
    float lanes[kLanes];
    Store(lanes, value);
    for (int64_t i = 0; i < count; ++i) address[i] = lanes[i];
  }

  // Keeps a NaN, as XLA's maximum does.
  static Floats Relu(Floats x) { return x <= 0 ? Floats{} : x; }

  // Zero below -87, infinite above 88, and otherwise within a few units in the last place.
  static Floats Exp(Floats x) {
    constexpr float kRounder =
        12582912;  // 1.5 * 2^23: adding it leaves an integer in the low bits.
    const Floats shifted = x * 1.44269504F + kRounder;
    const Floats exponent = shifted - kRounder;
    const Floats r = x - exponent * 0.693359375F + exponent * 2.12194440e-4F;  // ln 2 in two parts.
    Floats series = r * (1.0F / 720) + 1.0F / 120;
    series = series * r + 1.0F / 24;
    series = series * r + 1.0F / 6;
    series = series * r + 0.5F;
    series = series * r + 1.0F;
    series = series * r + 1.0F;
    const Bits scale = (__builtin_bit_cast(Bits, shifted) << 23) + (127 << 23);
    const Floats value = series * __builtin_bit_cast(Floats, scale);
    return x < -87.0F ? Floats{} : (x > 88.0F ? Splat(kInfinity) : value);
  }

  // x (1 + tanh u) / 2 is x / (1 + exp(-2u)).
  static Floats GeluTanh(Floats x) {
    constexpr float kScale = -2 * 0.7978845608F;
    return x / (1.0F + Exp(x * (kScale + kScale * 0.044715F * x * x)));
  }

  static float Maximum(Floats x) {
    float maximum = x[0];
#pragma GCC unroll 16
    for (int i = 1; i < kLanes; ++i) maximum = x[i] > maximum ? x[i] : maximum;
    return maximum;
  }

  static float Sum(Floats x) {
    float sum = 0;
#pragma GCC unroll 16
    for (int i = 0; i < kLanes; ++i) sum += x[i];
    return sum;
  }

  // out[column][row] = source[row][column].
  static void Transpose(const float* source, int64_t source_stride, int64_t rows, int64_t columns,
                        float* out, int64_t out_stride) {
    const int64_t whole_rows = rows & ~int64_t{3};
    const int64_t whole_columns = columns & ~int64_t{3};
    for (int64_t row = 0; row < whole_rows; row += 4) {
      for (int64_t column = 0; column < whole_columns; column += 4) {
        TransposeFour(source + row * source_stride + column, source_stride,
                      out + column * out_stride + row, out_stride);
      }
    }
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t column = row < whole_rows ? whole_columns : 0; column < columns; ++column) {
        out[column * out_stride + row] = source[row * source_stride + column];
      }
    }
  }

 private:
  static void TransposeFour(const float* source, int64_t source_stride, float* out,
                            int64_t out_stride) {
    using Four = float __attribute__((vector_size(16), aligned(4), may_alias));
    const auto row = [&](int i) {
      return *reinterpret_cast<const Four*>(source + i * source_stride);
    };
    const auto put = [&](int i, Four value) {
      *reinterpret_cast<Four*>(out + i * out_stride) = value;
    };
    const Four upper_left = __builtin_shufflevector(row(0), row(1), 0, 4, 1, 5);
    const Four upper_right = __builtin_shufflevector(row(0), row(1), 2, 6, 3, 7);
    const Four lower_left = __builtin_shufflevector(row(2), row(3), 0, 4, 1, 5);
    const Four lower_right = __builtin_shufflevector(row(2), row(3), 2, 6, 3, 7);
    put(0, __builtin_shufflevector(upper_left, lower_left, 0, 1, 4, 5));
    put(1, __builtin_shufflevector(upper_left, lower_left, 2, 3, 6, 7));
    put(2, __builtin_shufflevector(upper_right, lower_right, 0, 1, 4, 5));
    put(3, __builtin_shufflevector(upper_right, lower_right, 2, 3, 6, 7));
  }
};

}  // namespace tensord::backends
