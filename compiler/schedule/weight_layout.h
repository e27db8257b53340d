// How the largest array behind weights [channels, depth] is stored.
#pragma once

#include <cstdint>
#include <optional>

#include "compiler/index/index_map.h"

namespace tensord::compiler {

struct WeightLayout {
  bool along_depth = true;  // Else neighbouring channels are neighbours in memory.
  int64_t bits = 16;        // For each weight.
  // So many neighbours come in turn from the operands of a concatenation, as nibbles do.
  int64_t phases = 1;
  bool is_quantised = false;  // They are integers or f8, of 2 to 8 bits each.

  int64_t depth_phases() const { return along_depth ? phases : 1; }
};

// True for a gather of single numbers from a short vector, such as the codebook of NF4.
bool IsTableLookup(const hlo::Instruction& op);

WeightLayout LayoutOfWeights(const hlo::Instruction& weights);

struct StoredWeight {
  const hlo::Instruction* parameter = nullptr;
  Index index;
};

// The element that holds a weight, unless its place depends on data or there are several arrays.
std::optional<StoredWeight> PlaceOfWeight(const hlo::Instruction& weights, const Index& index);

}  // namespace tensord::compiler
