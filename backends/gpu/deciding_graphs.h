// What a vendor must have for loops and branches that the GPU decides by itself.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "backends/gpu/driver.h"

namespace tensord::backends {

// In the GPU's memory, once for each device.
struct DecisionState {
  static constexpr int kMostDepth = 14;

  uint64_t deadline = 0;    // By the GPU's clock.
  uint64_t stopped_at = 0;  // The number of the decision that met the deadline, or zero.
  std::array<int64_t, kMostDepth> passes = {};  // Begun by the counted loop at each depth.
};

// What one launch of the deciding kernel does.
struct Decision {
  enum class Kind : uint8_t {
    kStart,  // Sets the deadline, clears `stopped_at`, and takes `limit` as the first count.
    kUnlessStopped,
    kBranch,      // By the u32 at `address`, or `limit` if that is less.
    kWhile,       // By the byte at `address`.
    kFirstCount,  // Until `limit` passes have begun.
    kNextCount,
  };

  Kind kind = Kind::kStart;
  uint64_t condition = 0;  // The one that it sets.
  const std::byte* address = nullptr;
  int64_t limit = 0;
  int64_t depth = 0;
  // Unless this is zero, a loop that should go on past the deadline stops instead, and so do those
  // around it.
  uint64_t number = 0;
};

// A graph while it is built. Its blocks each run their work in order, and the whole is block 0.
class DecidingGraph {
 public:
  virtual ~DecidingGraph() = default;

  // Appends what `issue` puts on the stream.
  virtual absl::Status Record(int block, Stream stream,
                              absl::FunctionRef<absl::Status()> issue) = 0;
  virtual absl::StatusOr<uint64_t> NewCondition(int block) = 0;
  // Gives the block that runs again and again while the condition is not zero.
  virtual absl::StatusOr<int> AddLoop(int block, uint64_t condition) = 0;
  // Gives the first of `count` blocks, of which the one that the condition names runs, if any.
  virtual absl::StatusOr<int> AddChoice(int block, uint64_t condition, int count) = 0;
  virtual absl::StatusOr<Owned<OpaqueGraph>> Finish() = 0;
};

class DecidingGraphs {
 public:
  virtual ~DecidingGraphs() = default;

  virtual absl::StatusOr<std::unique_ptr<DecidingGraph>> NewGraph() = 0;
  virtual absl::Status Decide(const Decision& decision, Stream stream) = 0;
  virtual const std::byte* state() const = 0;  // A DecisionState.
};

}  // namespace tensord::backends
