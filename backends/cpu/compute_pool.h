// The CPU's one pool of compute threads. It is OpenMP's, which oneDNN uses too.
#pragma once

#include <absl/functional/function_ref.h>

#include <cstddef>
#include <cstdint>

#include "backends/runtime/operation.h"

namespace tensord::backends {

// While it lives, the calling thread leads a team of `threads`, and flushes subnormals to zero.
class ComputeScope {
 public:
  explicit ComputeScope(int threads);
  ComputeScope(const ComputeScope&) = delete;
  ComputeScope& operator=(const ComputeScope&) = delete;
  ~ComputeScope();

 private:
  int outer_threads_;
  uint64_t outer_float_mode_;
};

// Within a ComputeScope, calls `body` on ranges that cover [begin, end), and waits for them. Work
// too short to be worth waking the team runs on the caller.
void ParallelFor(int64_t begin, int64_t end, double item_nanoseconds,
                 absl::FunctionRef<void(int64_t, int64_t)> body);

// An operation made of independent items.
class ParallelOperation : public Operation {
 public:
  absl::Status Run(const Bindings& bindings, Stream stream, int64_t part) override;

 protected:
  // `item_nanoseconds` is a rough time on one thread.
  void set_items(int64_t count, double item_nanoseconds, int threads);
  // Called on several threads at once.
  virtual void RunItems(const Bindings& bindings, int64_t begin, int64_t end) const = 0;

 private:
  double item_nanoseconds_ = 0;
};

}  // namespace tensord::backends
