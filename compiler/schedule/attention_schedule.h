// Which attention a target's kernels take, and in what tiles.
#pragma once

#include <absl/status/status.h>

#include <array>
#include <cstdint>

#include "core/plan/target.h"
#include "hlo/ir/attributes.h"

namespace tensord::compiler {

struct AttentionSizes {
  int64_t batch = 0;
  int64_t held = 0;
  int64_t streamed = 0;
  std::array<int64_t, 2> depths{};  // Of the two streamed arrays.
  int element_bytes = 2;            // Of a GPU's tiles.
};

// A CPU's lanes run along the queries if there are this many, and else along the depth.
inline constexpr int64_t kMinQueriesForLanes = 16;

// `sizes` are those of the forward kernel. The error says why no kernel takes them, or is NOT_FOUND
// where plain products are as good.
absl::Status CheckAttentionSizes(const AttentionSizes& sizes, bool has_gradient,
                                 const Target& target);
// Depths are padded to a multiple of this.
int64_t DepthMultiple(const Target& target);
// Whether one kernel can add up the gradients of both keys and values.
bool HasRoomForTwoSums(int64_t depth, int64_t value_depth, const Target& target);

// Sets the tiles and the splits, from the rest of `spec`.
void ScheduleAttention(const AttentionSizes& sizes, const Target& target, hlo::AttentionSpec& spec);

// The registers that a GPU's thread needs, roughly.
int64_t AttentionRegisters(const AttentionSizes& sizes, const hlo::AttentionSpec& spec);

}  // namespace tensord::compiler
