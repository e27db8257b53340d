// The HLO of one op on operands of certain sizes, which the Python package writes once.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "tensord/shape.h"

namespace tensord::pytorch {

struct Fragment {
  // The letters of `numbers`.
  static constexpr char kReal = 'f';
  static constexpr char kInteger = 'i';
  static constexpr char kPosition = 'p';  // An integer that is a constant until it is seen to vary.

  // Keeps it for good.
  static const Fragment& Define(Fragment fragment);
  static const Fragment& At(int64_t id);

  int32_t id = 0;
  std::string name;  // The op's.
  // Computations whose names begin with '@'. The one that is called just that takes the operands
  // and then the numbers, as f64[] and s64[], and gives a tuple.
  std::string text;
  int64_t operands = 0;
  std::string numbers;
  std::vector<Shape> results;
  // If it is set, a pred[] follows the results, which says that this is wrong with the operands.
  std::string fault;
};

}  // namespace tensord::pytorch
