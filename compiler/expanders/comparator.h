// Recognises sort comparators that only compare keys.
#pragma once

#include <vector>

#include "hlo/builder/builder.h"

namespace tensord::compiler::expanders {

struct SortKey {
  // The comparator's instruction that computes the key from the first of each pair of parameters.
  hlo::Op value = nullptr;
  bool descending = false;
  bool total_order = false;
};

// The keys that the comparator orders by, most significant first; none if it does anything else.
std::vector<SortKey> MatchSortKeys(const hlo::Computation& comparator);

}  // namespace tensord::compiler::expanders
