// Traces a function once for each signature, and from then on only runs its program.
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <atomic>
#include <utility>

#include "client/graph/evaluate.h"
#include "client/graph/growth.h"
#include "client/graph/lru_cache.h"
#include "client/graph/program.h"
#include "client/graph/record.h"
#include "client/link/process.h"
#include "core/base/status_macros.h"
#include "tensord/transforms.h"

namespace tensord {
namespace graph {

// It names no device unless the function did, so one trace serves any.
struct TracedFunction {
  std::string key;  // Among a client's executables.
  std::string text;
  Tensors captured;  // The parameters after the function's own.
  Location location;
  size_t result_count = 0;
  std::shared_ptr<const void> result_tree;
};

namespace {

using detail::TraceCache;

std::string SignatureOf(const detail::ArgumentList& arguments) {
  std::string signature = arguments.structure;
  const auto add = [&](int64_t number) {
    signature.append(reinterpret_cast<const char*>(&number), sizeof(number));
  };
  for (const Argument& argument : arguments.leaves) {
    const Tensor& tensor = TensorOf(argument);
    add(static_cast<int64_t>(tensor.element_type()) << 2 | int{IsWeak(tensor)} << 1 |
        int{IsDonated(argument)});
    add(tensor.rank());
    for (const int64_t size : tensor.dims()) add(size);
  }
  return signature;
}

// A program can only take arguments that have values, and that need no gradient.
bool MustCallFunction(const std::vector<Argument>& arguments) {
  return TransformScope::Active() || std::ranges::any_of(arguments, [](const Argument& argument) {
           const Node* node = NodeOf(TensorOf(argument));
           return !IsUsable(TensorOf(argument)) || (node && (node->abstract || node->on_tape()));
         });
}

Tensors PlaceholdersFor(const std::vector<Argument>& arguments) {
  Tensors placeholders;
  for (const Argument& argument : arguments) {
    const Tensor& x = TensorOf(argument);
    placeholders.push_back(Record({.primitive = kPlaceholder,
                                   .shape = ShapeLike(x, x.element_type()),
                                   .params = {std::ssize(placeholders)},
                                   .weak = IsWeak(x)}));
  }
  return placeholders;
}

// Work that was recorded before the trace is done once, and not in every call.
Subgraph CollectTrace(const Tensors& results, uint64_t start) {
  const std::lock_guard lock(GraphMutex());
  return Collect(results, [&](const Node& node) {
    return IsData(node) || (node.sequence < start && node.primitive->cost > Cost::kFree);
  });
}

absl::StatusOr<TracedFunction> MakeProgram(const std::vector<Argument>& arguments,
                                           const Tensors& placeholders, const Tensors& results,
                                           uint64_t start) {
  Check check("jit's results", results);
  if (!check.ok()) return ErrorOf(check.failure());
  const Subgraph graph = CollectTrace(results, start);
  static std::atomic<int64_t> traces = 0;
  TracedFunction traced{.key = absl::StrCat("jit ", ++traces), .result_count = results.size()};
  ProgramPlan plan{.parameters = std::vector<int32_t>(arguments.size(), -1),
                   .results = graph.roots};
  for (size_t i = 0; i < arguments.size(); ++i) {
    plan.parameter_shapes.push_back(placeholders[i].shape());
    if (IsDonated(arguments[i])) plan.donated_parameters.push_back(static_cast<int64_t>(i));
  }
  for (int32_t i = 0; i < std::ssize(graph.steps); ++i) {
    const Subgraph::Step& step = graph.steps[i];
    if (!traced.location) traced.location = LocationOf(step.value);
    if (step.node == nullptr) {
      plan.parameters.push_back(i);
      plan.parameter_shapes.push_back(traced.captured.emplace_back(step.value).shape());
    } else if (step.node->primitive == &kPlaceholder) {
      const size_t number = step.node->params[0];
      if (number >= placeholders.size() || NodeOf(placeholders[number]) != step.node) {
        return absl::FailedPreconditionError(
            "jit: the function uses a tensor that was kept from another trace");
      }
      plan.parameters[number] = i;
    }
  }
  TD_ASSIGN_OR_RETURN(traced.text, ProgramText(graph, plan));
  return traced;
}

// The first that anything is bound to, or else where an argument's data is, or else the default.
absl::StatusOr<Location> LocationFor(const TracedFunction& traced,
                                     const std::vector<Argument>& arguments) {
  Location location = traced.location;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const Tensor& tensor = TensorOf(arguments[i]);
    if (!location) location = LocationOf(tensor);
    if (DeviceOf(tensor) == nullptr || DeviceOf(tensor) == location.device) continue;
    const bool same_client = LocationOf(tensor).cluster == location.cluster;
    return absl::InvalidArgumentError(absl::StrCat(
        "jit: argument ", i, ", ", tensor.shape().ToString(), ", is on ", tensor.device(),
        same_client ? "" : " of another client", ", but the function runs on ", location.name()));
  }
  if (location) return location;
  for (const Argument& argument : arguments) {
    const Node& node = *NodeOf(TensorOf(argument));
    if (node.stored) return LocationOf(node.buffer);
  }
  TD_ASSIGN_OR_RETURN(const Client client, DefaultClient());
  return FindDevice(client, {});
}

absl::StatusOr<Tensors> RunTraced(const TracedFunction& traced, std::vector<Argument> arguments) {
  if (traced.result_count == 0) return Tensors();
  TD_ASSIGN_OR_RETURN(const Location location, LocationFor(traced, arguments));
  // A tree may hold one tensor several times, which an executable refuses if it is donated.
  for (Argument& argument : arguments) {
    if (IsDonated(argument) && !IsGivenUp(argument)) argument = TensorOf(argument);
  }
  arguments.insert(arguments.end(), traced.captured.begin(), traced.captured.end());
  TD_ASSIGN_OR_RETURN(const Executable executable,
                      CachedExecutable(location, traced.key, [&] { return traced.text; }, {}));
  return ToAbsl(executable.Execute(arguments));
}

TraceCache::Results ResultsOr(absl::StatusOr<Tensors> results, size_t count,
                              std::shared_ptr<const void> tree) {
  return {results.ok() ? *std::move(results) : Tensors(count, Failure(results.status())),
          std::move(tree)};
}

}  // namespace
}  // namespace graph

namespace detail {

struct TraceCache::State {
  graph::LruCache<std::shared_ptr<const graph::TracedFunction>> traces{256};
  std::mutex tracing;  // So that threads which meet a new signature together trace it once.
};

TraceCache::TraceCache() : state_(std::make_shared<State>()) {}

TraceCache::Results TraceCache::Call(const ArgumentList& arguments, const Trace& trace) const {
  if (graph::MustCallFunction(arguments.leaves) || client::InForkedChild()) {
    Tensors leaves;
    for (const Argument& argument : arguments.leaves) leaves.push_back(TreeOf(argument));
    return trace(std::move(leaves));
  }
  const std::string signature = graph::SignatureOf(arguments);
  auto traced = state_->traces.Find(signature);
  if (!traced) {
    const std::lock_guard lock(state_->tracing);
    traced = state_->traces.Find(signature);
    if (!traced) {
      const graph::TransformScope scope;
      const uint64_t start = graph::NextSequence();
      const Tensors placeholders = graph::PlaceholdersFor(arguments.leaves);
      const Results results = trace(placeholders);
      auto made = graph::MakeProgram(arguments.leaves, placeholders, results.leaves, start);
      if (!made.ok()) return graph::ResultsOr(made.status(), results.leaves.size(), results.tree);
      made->result_tree = results.tree;
      traced = std::make_shared<const graph::TracedFunction>(*std::move(made));
      state_->traces.Insert(signature, *traced);
    }
  }
  const graph::TracedFunction& function = **traced;
  return graph::ResultsOr(graph::RunTraced(function, arguments.leaves), function.result_count,
                          function.result_tree);
}

Tensor TreeOf(const Argument& argument) { return graph::TensorOf(argument); }

}  // namespace detail
}  // namespace tensord
