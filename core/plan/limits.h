#pragma once

#include <cstdint>

namespace tensord {

// Bounds on what a program may be. Going past one gives RESOURCE_EXHAUSTED, with the limit's name
// and value.
struct ProgramLimits {
  int64_t max_program_bytes = int64_t{256} << 20;
  int64_t max_instructions = 1'000'000;  // Also after calls are inlined.
  int64_t max_nesting = 256;             // Of tuples, literals and called computations.
  int64_t max_rank = 32;

  bool operator==(const ProgramLimits&) const = default;
};

}  // namespace tensord
