// Seeded choices that are the same with every standard library.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <random>
#include <utility>

#include "tensord/shape.h"

namespace tensord::random_programs {

class Dice {
 public:
  explicit Dice(uint64_t seed) : engine_(seed) {}

  uint64_t Bits() { return engine_(); }
  // Both ends included.
  int64_t Between(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(Bits() % static_cast<uint64_t>(high - low + 1));
  }
  int64_t Below(int64_t limit) { return Between(0, limit - 1); }
  bool Percent(int64_t chance) { return Below(100) < chance; }

  template <typename T>
  T OneOf(std::initializer_list<T> choices) {
    return From(choices);
  }
  template <typename Range>
  auto From(const Range& choices) {
    return std::begin(choices)[Below(std::ssize(choices))];
  }

  Dims Shuffled(Dims values) {
    for (int64_t i = std::ssize(values); i > 1; --i) std::swap(values[i - 1], values[Below(i)]);
    return values;
  }
  // Keeps each value with this chance, in order.
  Dims Subset(Dims values, int64_t chance) {
    std::erase_if(values, [&](int64_t) { return !Percent(chance); });
    return values;
  }

 private:
  std::mt19937_64 engine_;
};

}  // namespace tensord::random_programs
