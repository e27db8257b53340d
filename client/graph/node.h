// The graph of recorded operations.
#pragma once

#include <absl/container/inlined_vector.h>
#include <absl/status/status.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <utility>
#include <variant>
#include <vector>

#include "client/graph/location.h"
#include "hlo/ir/scalar.h"
#include "tensord/strided_view.h"
#include "tensord/tensor.h"

namespace tensord::hlo {
class Builder;
struct Instruction;
}  // namespace tensord::hlo

namespace tensord::graph {

using Ints = absl::InlinedVector<int64_t, 4>;
using Inputs = absl::InlinedVector<Tensor, 2>;

// What a primitive writes its HLO from.
struct Lowering {
  hlo::Builder& b;
  const Node& node;
  std::span<hlo::Instruction* const> inputs;
  // The s64 scalars that Primitive::describe asked for.
  std::span<hlo::Instruction* const> positions;
  // The layout that the first input has in memory. `inputs` have none.
  const Layout& layout;
};

// What a primitive computes a gradient from.
struct Backward {
  const Node& node;
  const Inputs& inputs;
  const Tensor& output;
  const Tensor& gradient;  // Of the output.
};

// What it takes to compute a value again, which decides whether it is worth a buffer.
enum class Cost : uint8_t {
  kView,    // It never gets a buffer, and never lets go of its input.
  kFree,    // No arithmetic.
  kCheap,   // Fuses into its readers.
  kCostly,  // Reductions, products and the like.
};

// One kind of node.
struct Primitive {
  const char* name;
  Cost cost;
  // The result needs the node's elements in row-major order, but not its sizes.
  hlo::Instruction* (*lower)(const Lowering&) = nullptr;
  // The gradient of one input. It may have another type, and the sizes that the input was broadcast
  // to. A Tensor that holds nothing stands for zero. Null if gradients do not pass.
  Tensor (*backward)(const Backward&, size_t input) = nullptr;
  // Tells what besides `params` decides the HLO, and which numbers may change without a compile.
  void (*describe)(const Node&, const Shape& input, Ints& structure, Ints& positions) = nullptr;
};

extern const Primitive kFailure;      // Has an absl::Status.
extern const Primitive kHostArray;    // Has a Literal, until it is uploaded.
extern const Primitive kConstant;     // Has a scalar that is part of the program.
extern const Primitive kScalar;       // Has a scalar that may change without a compile.
extern const Primitive kPlaceholder;  // An argument of a function that jit is tracing.

using Payload = std::variant<std::monostate, absl::Status, std::shared_ptr<const Literal>,
                             hlo::Scalar, StridedView>;

// One call of a function under grad. While it is active, the nodes that depend on its arguments
// keep their inputs even if they are computed.
struct Tape {
  explicit Tape(uint64_t first_sequence) : start(first_sequence) {}

  const uint64_t start;
  std::atomic<bool> active = true;
  std::vector<Tensor> computed;  // Guarded by GraphMutex.
};

// A recorded value. The first group of fields is constant once the node is shared.
struct Node {
  Node(const Primitive& kind, std::shared_ptr<const Shape> value_shape, Inputs&& operands = {})
      : primitive(&kind), shape(std::move(value_shape)), inputs(std::move(operands)) {}
  ~Node();

  ElementType type() const { return shape->element_type(); }
  const Dims& dims() const { return shape->dims(); }
  bool on_tape() const { return tape != nullptr && tape->active; }

  const Primitive* primitive;
  std::shared_ptr<const Shape> shape;  // Row-major.
  Ints params;
  Location location;           // None if no input has one.
  bool weak = false;           // Takes the type of what it is combined with, like a Python number.
  bool abstract = false;       // Depends on a placeholder.
  uint64_t sequence = 0;       // Above that of each input, and 0 for a number.
  std::shared_ptr<Tape> tape;  // The outermost one.

  // Two upper bounds on the pending graph below this node: see growth.h.
  std::atomic<int64_t> weight = 0;
  std::atomic<uint64_t> pending_since = UINT64_MAX;

  // Set once, under GraphMutex, and `stored` after `buffer`.
  Tensor buffer;
  std::atomic<bool> stored = false;

  // Guarded by GraphMutex. Storing clears the inputs and a host array, and nothing else changes
  // them.
  Payload payload;
  Inputs inputs;
  bool computed_before = false;  // Inside a program, without being stored.
  uint64_t visit = 0;
  int32_t step = 0;
};

// Held while the graph is walked or cut, never while the daemon is asked. Recording needs no lock.
std::mutex& GraphMutex();

struct Access {
  static Tensor MakeTensor(std::shared_ptr<Node> node) {
    Tensor tensor;
    tensor.node_ = std::move(node);
    return tensor;
  }
  static std::shared_ptr<Node> TakeNode(Tensor& tensor) { return std::move(tensor.node_); }
  static Node* NodeOf(const Tensor& tensor) { return tensor.node_.get(); }
  static const client::RemoteBuffer* BufferOf(const Tensor& tensor) { return tensor.buffer_.get(); }
  static int64_t HolderCount(const Tensor& tensor) {
    return tensor.node_ ? tensor.node_.use_count() : tensor.buffer_.use_count();
  }
};

inline Node* NodeOf(const Tensor& tensor) { return Access::NodeOf(tensor); }
// Null for a buffer, and for a node that has one.
inline Node* PendingNodeOf(const Tensor& tensor) {
  Node* node = NodeOf(tensor);
  return node != nullptr && !node->stored ? node : nullptr;
}
inline bool HoldsNothing(const Tensor& tensor) {
  return NodeOf(tensor) == nullptr && Access::BufferOf(tensor) == nullptr;
}
inline bool IsUsable(const Tensor& tensor) {
  const Node* node = NodeOf(tensor);
  return node != nullptr ? node->primitive != &kFailure : Access::BufferOf(tensor) != nullptr;
}
inline bool IsNumber(const Node& node) {
  return node.primitive == &kScalar || node.primitive == &kConstant;
}
inline bool IsWeak(const Tensor& tensor) { return NodeOf(tensor) && NodeOf(tensor)->weak; }

// Of a tensor that holds something.
const std::shared_ptr<const Shape>& ShapeOf(const Tensor& tensor);
// Where the tensor is bound to be. One that is free to go anywhere has none, even once it is
// stored.
Location LocationOf(const Tensor& tensor);
const client::RemoteDevice* DeviceOf(const Tensor& tensor);

// Why the tensor is not usable.
absl::Status ErrorOf(const Tensor& tensor);
Tensor Failure(absl::Status error);

}  // namespace tensord::graph
