#pragma once

#include <absl/container/inlined_vector.h>
#include <absl/status/statusor.h>

#include <chrono>
#include <cstdint>
#include <span>

#include "backends/device.h"
#include "backends/runtime/operation.h"

namespace tensord::backends {

// Runs a Sequence, and can stop and go on between any two parts of operations. It is every back
// end's Execution.
class Walker : public Execution {
 public:
  Walker(const Sequence& sequence, Bindings bindings);

  absl::StatusOr<bool> Advance(std::chrono::steady_clock::time_point end_of_turn) override;

 protected:
  virtual absl::Status Issue(Operation& operation, int64_t part) = 0;
  // Reads a value that the work issued so far leaves at `address`.
  virtual absl::Status Fetch(const std::byte* address, std::span<std::byte> out) = 0;

  const Bindings& bindings() const { return bindings_; }

 private:
  struct Frame {
    const Node* node;
    const Node* end;
    // Within `node`: the parts or iterations begun. A loop with a condition counts both the
    // condition and the body.
    int64_t progress = 0;
  };

  // Each takes one small step in the innermost frame.
  absl::Status Visit(const Leaf& leaf);
  absl::Status Visit(const Loop& loop);
  absl::Status Visit(const Branch& branch);

  void Enter(const Sequence& sequence);
  void FinishNode();

  Bindings bindings_;
  absl::InlinedVector<Frame, 4> frames_;  // None is at its end.
  double unclocked_nanoseconds_ = 0;      // Estimated, since the clock was last read.
};

}  // namespace tensord::backends
