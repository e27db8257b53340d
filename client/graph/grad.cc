// Reverse-mode differentiation. A gradient is recorded with the ordinary operations, so it can be
// fused, traced and differentiated again.
#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "client/graph/growth.h"
#include "client/graph/record.h"
#include "client/graph/subgraph.h"
#include "client/link/process.h"
#include "tensord/ops.h"
#include "tensord/transforms.h"
#include "tensord/views.h"

namespace tensord {
namespace graph {
namespace {

const Primitive kStopGradient{"stop_gradient", Cost::kFree,
                              [](const Lowering& l) { return l.inputs[0]; }};

// Undoes the broadcast and the conversion by which `input` reached an operation.
Tensor Fitted(Tensor gradient, const Tensor& input) {
  if (IsUsable(gradient) && gradient.dims() != input.dims()) {
    const int64_t added = gradient.rank() - input.rank();
    Dims axes;
    for (int64_t axis = 0; axis < gradient.rank(); ++axis) {
      if (axis < added || gradient.dim(axis) != input.dim(axis - added)) axes.push_back(axis);
    }
    gradient = added == 0 ? sum(gradient, axes, true) : reshape(sum(gradient, axes), input.dims());
  }
  return astype(gradient, input.element_type());
}

class BackwardPass {
 public:
  // Only the steps that depend on `watched` get gradients.
  BackwardPass(const Subgraph& graph, const Tensors& watched)
      : graph_(graph), needed_(graph.steps.size()), gradients_(graph.steps.size()) {
    for (const Tensor& argument : watched) watched_[NodeOf(argument)] = std::nullopt;
    for (size_t i = 0; i < needed_.size(); ++i) {
      const Subgraph::Step& step = graph.steps[i];
      const auto found = watched_.find(step.node);
      if (found != watched_.end()) found->second = i;
      needed_[i] = found != watched_.end() ||
                   std::ranges::any_of(step.inputs, [&](int32_t input) { return needed_[input]; });
    }
  }

  void Run(const Tensor& loss) {
    gradients_[graph_.roots[0]] = Constant(1, loss);
    for (size_t i = needed_.size(); i-- > 0;) {
      if (!needed_[i] || HoldsNothing(gradients_[i]) || watched_.contains(graph_.steps[i].node))
        continue;
      Propagate(graph_.steps[i], std::exchange(gradients_[i], {}));
    }
  }

  Tensor GradientOf(const Tensor& argument) const {
    const std::optional<size_t> step = watched_.at(NodeOf(argument));
    if (!step || HoldsNothing(gradients_[*step])) return zeros_like(argument);
    // A view would be copied each time that it is read or passed to a program.
    return MovedTo(contiguous(gradients_[*step]), LocationOf(argument));
  }

 private:
  void Propagate(const Subgraph::Step& step, Tensor gradient) {
    if (IsComplex(step.node->type())) {
      gradient =
          Check("grad", {&step.value})
              .Fail("gradients do not pass through complex numbers", StatusCode::kUnimplemented);
    }
    Inputs inputs;
    for (const int32_t input : step.inputs) inputs.push_back(graph_.steps[input].value);
    const Backward pass{*step.node, inputs, step.value, gradient};
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!needed_[step.inputs[i]]) continue;
      const Tensor part = IsUsable(gradient) ? step.node->primitive->backward(pass, i) : gradient;
      if (!HoldsNothing(part)) Accumulate(gradients_[step.inputs[i]], Fitted(part, inputs[i]));
    }
  }

  // A value that is free to go anywhere may have been used on several devices.
  static void Accumulate(Tensor& total, const Tensor& part) {
    total = HoldsNothing(total) ? part : total + MovedTo(part, LocationOf(total));
  }

  const Subgraph& graph_;
  absl::flat_hash_map<const Node*, std::optional<size_t>> watched_;
  std::vector<bool> needed_;
  Tensors gradients_;
};

// Ends the recording, and cuts the graph below what was computed during it.
void Close(Tape& tape) {
  if (!tape.active.exchange(false) || client::InForkedChild()) return;
  Tensors computed;
  std::vector<Inputs> cut;  // Both are destroyed after the lock is released.
  const std::lock_guard lock(GraphMutex());
  computed.swap(tape.computed);
  for (const Tensor& tensor : computed) cut.push_back(std::exchange(NodeOf(tensor)->inputs, {}));
}

// The failure, or nothing.
Tensor CheckLoss(const Tensors& watched, const Tensors& results) {
  for (const Tensor& argument : watched) {
    if (!IsUsable(argument)) return argument;
  }
  Check check("grad", {results.empty() ? nullptr : results.data()});
  if (results.empty() || results[0].rank() != 0 || !IsFloat(results[0].element_type())) {
    check.Fail("the function must return a float of rank 0");
  }
  if (const absl::Status status = client::CheckNotForked(); !status.ok()) return Failure(status);
  return check.failure();
}

}  // namespace
}  // namespace graph

Tensor stop_gradient(const Tensor& x) {
  return graph::Record(graph::IdentityOf(x, graph::kStopGradient));
}

namespace detail {

struct GradientTape::State {
  graph::TransformScope scope;
  std::shared_ptr<graph::Tape> tape = std::make_shared<graph::Tape>(graph::NextSequence());
  Tensors watched;
};

GradientTape::GradientTape() : state_(std::make_unique<State>()) {}

GradientTape::~GradientTape() { graph::Close(*state_->tape); }

Tensor GradientTape::Watch(const Tensor& x) {
  graph::Check check("grad", {&x});
  if (!IsFloat(x.element_type())) check.Fail("only floats have gradients");
  graph::Recipe recipe = graph::IdentityOf(x);
  recipe.tape = state_->tape;
  return state_->watched.emplace_back(check.ok() ? graph::Record(std::move(recipe))
                                                 : check.failure());
}

Tensors GradientTape::Gradients(const Tensors& results) {
  const Tensors& watched = state_->watched;
  Tensors gradients(watched.size(), graph::CheckLoss(watched, results));
  if (watched.empty() || !graph::HoldsNothing(gradients[0])) return gradients;

  std::unique_lock lock(graph::GraphMutex());
  const graph::Subgraph recorded =
      graph::Collect({results.data(), 1}, [&](const graph::Node& node) {
        return !node.on_tape() || node.sequence < state_->tape->start;
      });
  lock.unlock();
  graph::Close(*state_->tape);

  graph::BackwardPass pass(recorded, watched);
  pass.Run(results[0]);
  for (size_t i = 0; i < watched.size(); ++i) gradients[i] = pass.GradientOf(watched[i]);
  return gradients;
}

}  // namespace detail
}  // namespace tensord
