// What an export leaves open, and its caller decides.
#pragma once

#include <cstdint>
#include <vector>

#include "tensord/shape.h"

namespace tensord::hlo {

struct Specialization {
  // The sizes of each array argument, in order. Only those with symbolic sizes are looked at.
  std::vector<Dims> argument_sizes;
  // Of an export for several platforms: the place of the chosen one in its list.
  int64_t platform_index = 0;
};

}  // namespace tensord::hlo
