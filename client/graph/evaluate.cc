#include "client/graph/evaluate.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <utility>

#include "client/graph/program.h"
#include "client/link/process.h"
#include "core/base/status_macros.h"

namespace tensord::graph {
namespace {

// The steps that get buffers: the roots, and what is held elsewhere and should not be computed
// again. A cheap value stays fused the first time, so naming a temporary costs no memory traffic.
std::vector<int32_t> ChooseResults(const Subgraph& graph) {
  const size_t count = graph.steps.size();
  std::vector<bool> is_root(count);
  for (const int32_t root : graph.roots) is_root[root] = true;
  std::vector<bool> held = is_root;
  for (size_t i = count; i-- > 0;) {
    const Subgraph::Step& step = graph.steps[i];
    held[i] = held[i] || step.held_outside();
    if (held[i] && step.node && step.node->primitive->cost == Cost::kView) {
      held[step.inputs[0]] = true;
    }
  }
  std::vector<int32_t> results;
  std::vector<bool> worth_storing(count);
  for (size_t i = 0; i < count; ++i) {
    Node* node = graph.steps[i].node;
    if (node == nullptr) continue;
    const Cost cost = node->primitive->cost;
    const bool worth =
        cost == Cost::kCostly ||
        (cost == Cost::kCheap && std::exchange(node->computed_before, true)) ||
        std::ranges::any_of(graph.steps[i].inputs, [&](int32_t j) { return worth_storing[j]; });
    if (is_root[i] || (worth && held[i] && cost != Cost::kView)) {
      results.push_back(static_cast<int32_t>(i));
    } else {
      worth_storing[i] = worth;
    }
  }
  return results;
}

// Gives each node its buffer, unless another thread was first, and cuts the graph below it.
void Store(std::span<const Tensor> tensors, std::span<const Tensor> buffers) {
  std::vector<Inputs> cut;  // Destroyed after the lock is released.
  const std::lock_guard lock(GraphMutex());
  for (size_t i = 0; i < tensors.size(); ++i) {
    Node& node = *NodeOf(tensors[i]);
    if (node.stored || node.primitive->cost == Cost::kView) continue;
    node.buffer = buffers[i];
    node.stored = true;
    if (node.primitive == &kHostArray) node.payload = {};
    if (node.on_tape()) {
      node.tape->computed.push_back(tensors[i]);
    } else {
      cut.push_back(std::exchange(node.inputs, {}));
    }
  }
}

absl::StatusOr<Literal> LiteralOf(std::span<const hlo::Scalar> scalars, Dims dims) {
  TD_ASSIGN_OR_RETURN(Literal literal,
                      Literal::Uninitialized(Shape(scalars[0].type(), std::move(dims))));
  std::byte* const bytes = literal.mutable_bytes().data();
  for (int64_t i = 0; i < std::ssize(scalars); ++i) scalars[i].Store(bytes, i);
  return literal;
}

absl::StatusOr<Tensor> UploadLiteral(const absl::StatusOr<Literal>& literal,
                                     const Location& location, const CallOptions& call) {
  TD_RETURN_IF_ERROR(literal.status());
  return ToAbsl(ClientAt(location).Upload(*literal, location.name(), call));
}

// Of a host array or a scalar.
absl::Status UploadPayload(const Tensor& tensor, const Location& location,
                           const CallOptions& call) {
  std::unique_lock lock(GraphMutex());
  if (NodeOf(tensor)->stored) return {};
  const Payload payload = NodeOf(tensor)->payload;
  lock.unlock();
  const auto* scalar = std::get_if<hlo::Scalar>(&payload);
  const absl::StatusOr<Literal> literal = scalar != nullptr
                                              ? LiteralOf({scalar, 1}, {})
                                              : *std::get<std::shared_ptr<const Literal>>(payload);
  TD_ASSIGN_OR_RETURN(const Tensor buffer, UploadLiteral(literal, location, call));
  Store({&tensor, 1}, {&buffer, 1});
  return {};
}

absl::StatusOr<Tensor> LeafBuffer(const Tensor& leaf, const Location& location,
                                  const CallOptions& call) {
  if (PendingNodeOf(leaf) != nullptr) TD_RETURN_IF_ERROR(UploadPayload(leaf, location, call));
  return BufferAt(NodeOf(leaf) != nullptr ? NodeOf(leaf)->buffer : leaf, location, call);
}

// For values that are free to go anywhere: where their data is, if they have any.
absl::StatusOr<Location> ChooseLocation(const Subgraph& graph, const CallOptions& call) {
  for (const Subgraph::Step& step : graph.steps) {
    const Node* node = NodeOf(step.value);
    if (node != nullptr && node->stored) return LocationOf(node->buffer);
  }
  TD_ASSIGN_OR_RETURN(const Client client, DefaultClient(call));
  return FindDevice(client, {}, call);
}

absl::StatusOr<Tensors> RunProgram(const Subgraph& graph, const std::vector<int32_t>& results,
                                   const Location& location, const CallOptions& call) {
  Numbers numbers;
  ProgramPlan plan{.results = results, .numbers = &numbers};
  Tensors arguments;
  for (int32_t i = 0; i < std::ssize(graph.steps); ++i) {
    if (graph.steps[i].node != nullptr) continue;
    plan.parameters.push_back(i);
    TD_ASSIGN_OR_RETURN(arguments.emplace_back(), LeafBuffer(graph.steps[i].value, location, call));
  }
  const auto text = [&] {
    for (const int32_t leaf : plan.parameters) {
      plan.parameter_shapes.push_back(graph.steps[leaf].value.shape());
    }
    return ProgramText(graph, plan);
  };
  TD_ASSIGN_OR_RETURN(const Executable executable,
                      CachedExecutable(location, KeyOf(graph, results, numbers), text, call));
  for (const auto& [type, scalars] : numbers) {
    TD_ASSIGN_OR_RETURN(arguments.emplace_back(),
                        UploadLiteral(LiteralOf(scalars, {std::ssize(scalars)}), location, call));
  }
  return ToAbsl(executable.Execute(arguments, call));
}

// The roots are nodes that can all be computed at `location`, or anywhere if that is none.
absl::StatusOr<Tensors> Compute(std::span<const Tensor> roots, Location location,
                                const CallOptions& call) {
  // A number that is asked for itself, as under jit, needs an upload and no program.
  absl::flat_hash_set<const Node*> numbers;
  for (const Tensor& root : roots) {
    if (NodeOf(root)->primitive == &kScalar) numbers.insert(NodeOf(root));
  }
  std::unique_lock lock(GraphMutex());
  const Subgraph graph =
      Collect(roots, [&](const Node& node) { return IsData(node) || numbers.contains(&node); });
  const std::vector<int32_t> results = ChooseResults(graph);
  lock.unlock();

  if (!location) {
    TD_ASSIGN_OR_RETURN(location, ChooseLocation(graph, call));
  }
  Tensors computed;
  if (!results.empty()) {
    TD_ASSIGN_OR_RETURN(computed, RunProgram(graph, results, location, call));
    Tensors values;
    for (const int32_t result : results) values.push_back(graph.steps[result].value);
    Store(values, computed);
  }
  Tensors buffers;
  for (const int32_t root : graph.roots) {
    if (graph.steps[root].node != nullptr) {
      buffers.push_back(computed[std::ranges::lower_bound(results, root) - results.begin()]);
    } else {
      TD_ASSIGN_OR_RETURN(buffers.emplace_back(),
                          LeafBuffer(graph.steps[root].value, location, call));
    }
  }
  return buffers;
}

absl::Status CheckComputable(const Tensor& tensor) {
  const Node* node = NodeOf(tensor);
  if (node == nullptr || !node->abstract) return node != nullptr ? ErrorOf(tensor) : absl::Status();
  return absl::FailedPreconditionError(
      "this " + tensor.shape().ToString() +
      " depends on an argument of a function under jit, and so has no value; return it from the "
      "function, and read the result");
}

// The tensors that one program computes, by their places in the caller's list.
struct Group {
  Location location;
  std::vector<size_t> members;
};

std::vector<Group> GroupByDevice(std::span<const Tensor> tensors, Location preferred) {
  for (const Tensor& tensor : tensors) {
    if (!preferred) preferred = LocationOf(tensor);
  }
  std::vector<Group> groups;
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (!IsRecorded(tensors[i])) continue;
    const Node& node = *NodeOf(tensors[i]);
    const Location& location = node.location ? node.location : preferred;
    const auto found = std::ranges::find(groups, location.device,
                                         [](const Group& group) { return group.location.device; });
    (found != groups.end() ? *found : groups.emplace_back(Group{location})).members.push_back(i);
  }
  return groups;
}

}  // namespace

absl::StatusOr<Tensors> BuffersOf(std::span<const Tensor> tensors, const Location& preferred,
                                  const CallOptions& call) {
  TD_RETURN_IF_ERROR(client::CheckNotForked());
  for (const Tensor& tensor : tensors) TD_RETURN_IF_ERROR(CheckComputable(tensor));
  Tensors buffers(tensors.begin(), tensors.end());
  for (const Group& group : GroupByDevice(tensors, preferred)) {
    Tensors roots;
    for (const size_t member : group.members) roots.push_back(tensors[member]);
    TD_ASSIGN_OR_RETURN(Tensors computed, Compute(roots, group.location, call));
    for (size_t i = 0; i < roots.size(); ++i) buffers[group.members[i]] = std::move(computed[i]);
  }
  return buffers;
}

absl::StatusOr<NamedTensors> BuffersOf(const NamedTensors& tensors, const Client& preferred,
                                       const CallOptions& call) {
  Tensors values;
  Location location;
  for (const auto& [key, tensor] : tensors) {
    values.push_back(tensor);
    if (!location) location = LocationOf(tensor);
  }
  if (!location) {
    TD_ASSIGN_OR_RETURN(location, FindDevice(preferred, {}, call));
  }
  TD_ASSIGN_OR_RETURN(values, BuffersOf(values, location, call));
  NamedTensors buffers;
  for (const auto& [key, tensor] : tensors) buffers.emplace(key, values[buffers.size()]);
  return buffers;
}

absl::StatusOr<Tensor> BufferOf(const Tensor& tensor, const CallOptions& call) {
  TD_RETURN_IF_ERROR(ErrorOf(tensor));
  if (!IsRecorded(tensor)) return tensor;
  if (NodeOf(tensor)->stored) return NodeOf(tensor)->buffer;
  TD_ASSIGN_OR_RETURN(Tensors buffers, BuffersOf({&tensor, 1}, {}, call));
  return std::move(buffers[0]);
}

absl::StatusOr<Tensors> ArgumentBuffers(std::span<const Tensor> arguments, const Location& location,
                                        const CallOptions& call) {
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (!IsRecorded(arguments[i]) || !NodeOf(arguments[i])->on_tape()) continue;
    return absl::UnimplementedError("argument " + std::to_string(i) +
                                    " needs a gradient, which a compiled program does not have; "
                                    "pass it through stop_gradient");
  }
  return BuffersOf(arguments, location, call);
}

const Tensor& Underlying(const Tensor& tensor) {
  const Tensor* base = &tensor;
  while (IsRecorded(*base) && NodeOf(*base)->primitive->cost == Cost::kView) {
    base = &NodeOf(*base)->inputs[0];
  }
  return *base;
}

bool IsRecorded(const Tensor& tensor) { return NodeOf(tensor) != nullptr; }

}  // namespace tensord::graph
