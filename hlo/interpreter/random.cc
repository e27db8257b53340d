// Random numbers. ThreeFry and Philox are from Salmon et al., "Parallel random numbers: as easy as
// 1, 2, 3" (2011); keys, counters and the order of the results are XLA's.
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numbers>

#include "hlo/interpreter/kernels.h"

namespace tensord::hlo::interpreter {
namespace {

uint32_t Low(uint64_t x) { return static_cast<uint32_t>(x); }
uint32_t High(uint64_t x) { return static_cast<uint32_t>(x >> 32); }
uint64_t Join(uint32_t low, uint32_t high) { return low | uint64_t{high} << 32; }

uint64_t ThreeFry(uint64_t key, uint64_t counter) {
  constexpr int kRotations[] = {13, 15, 26, 6, 17, 29, 16, 24};
  const uint32_t keys[] = {Low(key), High(key), Low(key) ^ High(key) ^ 0x1BD11BDA};
  uint32_t x = Low(counter) + keys[0];
  uint32_t y = High(counter) + keys[1];
  for (uint32_t round = 0; round < 20; ++round) {
    x += y;
    y = std::rotl(y, kRotations[round % 8]) ^ x;
    if (round % 4 != 3) continue;
    const uint32_t injection = round / 4 + 1;
    x += keys[injection % 3];
    y += keys[(injection + 1) % 3] + injection;
  }
  return Join(x, y);
}

std::array<uint32_t, 4> Philox(uint64_t key, uint64_t counter_low, uint64_t counter_high) {
  std::array<uint32_t, 4> x = {Low(counter_low), High(counter_low), Low(counter_high),
                               High(counter_high)};
  for (uint32_t round = 0; round < 10; ++round) {
    const uint64_t first = uint64_t{0xD2511F53} * x[0];
    const uint64_t second = uint64_t{0xCD9E8D57} * x[2];
    x = {High(second) ^ x[1] ^ (Low(key) + round * 0x9E3779B9), Low(second),
         High(first) ^ x[3] ^ (High(key) + round * 0xBB67AE85), Low(first)};
  }
  return x;
}

void SetBits(const Array& array, int64_t offset, uint64_t bits) {
  array.Set(offset, Scalar::FromBits(array.type(), bits));
}

// Gives the number of counters used.
uint64_t FillWithThreeFry(uint64_t key, uint64_t counter, const Array& out) {
  if (BitWidth(out.type()) == 64 || out.rank() == 0 || out.size() == 0) {
    for (int64_t i = 0; i < out.size(); ++i) SetBits(out, i, ThreeFry(key, counter + i));
    return out.size();
  }
  // A counter serves two neighbours along the first even dimension, or else the first largest.
  const Dims& dims = out.dims();
  auto paired = std::ranges::find_if(dims, [](int64_t size) { return size % 2 == 0; });
  if (paired == dims.end()) paired = std::ranges::max_element(dims);
  const int64_t inner = out.view().strides[paired - dims.begin()];
  const int64_t pairs = (*paired + 1) / 2;
  for (int64_t i = 0; i < out.size(); ++i) {
    const int64_t outer = i / inner / *paired;
    const int64_t along = i / inner % *paired;
    const uint64_t bits = ThreeFry(key, counter + (outer * pairs + along / 2) * inner + i % inner);
    SetBits(out, i, along % 2 == 0 ? Low(bits) : High(bits));
  }
  return out.size() / *paired * pairs;
}

uint64_t FillWithPhilox(uint64_t key, uint64_t counter_low, uint64_t counter_high,
                        const Array& out) {
  const bool wide = BitWidth(out.type()) == 64;
  const int64_t per_counter = wide ? 2 : 4;
  for (int64_t i = 0; i < out.size(); ++i) {
    const uint64_t low = counter_low + i / per_counter;
    const std::array<uint32_t, 4> words =
        Philox(key, low, counter_high + (low < counter_low ? 1 : 0));
    const int64_t lane = i % per_counter;
    SetBits(out, i, wide ? Join(words[2 * lane], words[2 * lane + 1]) : words[lane]);
  }
  return (out.size() + per_counter - 1) / per_counter;
}

// In [0, 1).
double Fraction(std::mt19937_64& random) {
  return std::ldexp(static_cast<double>(random() >> 11), -53);
}

Scalar Uniform(std::mt19937_64& random, const Scalar& low, const Scalar& high) {
  const ElementType type = low.type();
  if (!IsFloat(type)) {
    const uint64_t range = static_cast<uint64_t>(high.integer()) - low.integer();
    return Scalar::FromBits(type, low.integer() + (range == 0 ? 0 : random() % range));
  }
  const double fraction = Fraction(random);
  const Scalar value = Scalar::FromReal(type, low.real() * (1 - fraction) + high.real() * fraction);
  return value.real() < high.real() ? value : low;  // Rounding may have reached the open end.
}

Scalar Normal(std::mt19937_64& random, const Scalar& mean, const Scalar& deviation) {
  const double radius = std::sqrt(-2 * std::log(1 - Fraction(random)));
  const double standard = radius * std::cos(2 * std::numbers::pi * Fraction(random));
  return Scalar::FromReal(mean.type(), mean.real() + deviation.real() * standard);
}

}  // namespace

absl::Status Rng(const Step& step) {
  const auto draw = step.op.get<RngDistribution>() == RngDistribution::kUniform ? Uniform : Normal;
  for (int64_t i = 0; i < step.out[0].size(); ++i) {
    step.out[0].Set(i, draw(step.evaluator.random(), step.in[0][0], step.in[1][0]));
  }
  return absl::OkStatus();
}

// The state is the key and a counter. Without a third word, the key is also Philox's high counter.
absl::Status RngBitGenerator(const Step& step) {
  const Array& state = step.in[0];
  const uint64_t key = state[0].bits();
  const uint64_t low = state[1].bits();
  const uint64_t high = state.size() > 2 ? state[2].bits() : key;
  const uint64_t used = step.op.get<RngAlgorithm>() == RngAlgorithm::kThreeFry
                            ? FillWithThreeFry(key, low, step.out[1])
                            : FillWithPhilox(key, low, high, step.out[1]);
  SetBits(step.out[0], 0, key);
  SetBits(step.out[0], 1, low + used);
  if (state.size() > 2) SetBits(step.out[0], 2, high + (low + used < low ? 1 : 0));
  return absl::OkStatus();
}

}  // namespace tensord::hlo::interpreter
