#include "client/graph/growth.h"

#include <absl/hash/hash.h>

#include <algorithm>
#include <tuple>

#include "client/graph/evaluate.h"
#include "client/graph/subgraph.h"
#include "client/link/process.h"

namespace tensord::graph {
namespace {

// A graph is cut when it weighs one to three times this.
constexpr int64_t kWeightLimit = 512;
constexpr int64_t kBytesPerWeight = int64_t{512} << 10;
// A larger value may be one that was meant to fuse into a reduction, so it is a poor place to cut.
constexpr int64_t kSmallValueBytes = int64_t{16} << 20;

std::atomic<uint64_t> recorded_weight = 0;
// Cutting a loop at the same operation each time makes the pieces equal, so they share a program.
thread_local size_t last_cut_site = 0;

int64_t DataWeight(const Tensor& data) {
  return std::min(data.shape().byte_size() / kBytesPerWeight, kWeightLimit);
}

// Data that has few holders is probably new to the graph, and may soon have no other holder.
int64_t OwnWeight(const Node& node) {
  constexpr int64_t kFewHolders = 3;
  int64_t weight = 1;
  for (const Tensor& input : node.inputs) {
    const Node* source = NodeOf(input);
    if (source != nullptr && IsNumber(*source)) {
      ++weight;
    } else if ((source == nullptr || IsData(*source)) &&
               Access::HolderCount(input) <= kFewHolders) {
      weight += DataWeight(input);
    }
  }
  return weight;
}

int64_t SetBounds(Node& node) {
  int64_t weight = OwnWeight(node);
  uint64_t since = recorded_weight.fetch_add(weight, std::memory_order_relaxed);
  node.sequence = since + weight;
  for (const Tensor& input : node.inputs) {
    if (const Node* source = PendingNodeOf(input)) {
      weight += source->weight.load(std::memory_order_relaxed);
      since = std::min(since, source->pending_since.load(std::memory_order_relaxed));
    }
  }
  weight = std::min<int64_t>(weight, node.sequence - since);
  node.weight.store(weight, std::memory_order_relaxed);
  node.pending_since.store(since, std::memory_order_relaxed);
  return weight;
}

// Tells the operations of a loop's body apart, roughly.
size_t SiteOf(const Node& node) {
  size_t site = absl::HashOf(node.primitive, node.params, node.dims());
  for (const Tensor& input : node.inputs) {
    const Node* source = NodeOf(input);
    site = absl::HashOf(site, source != nullptr ? source->primitive : nullptr, input.dims());
  }
  return site;
}

// Also tightens the bounds of every node on the way, so that the next walk is far off.
int64_t Weigh(const Tensor& root) {
  std::unique_lock lock(GraphMutex());
  const Subgraph graph = Collect({&root, 1}, IsData);
  lock.unlock();
  int64_t weight = 0;
  for (const Subgraph::Step& step : graph.steps) {
    weight += step.node != nullptr ? 1 : step.held_outside() ? 0 : DataWeight(step.value);
  }
  const uint64_t now = recorded_weight;
  const uint64_t since = now - std::min<uint64_t>(weight, now);
  for (const Subgraph::Step& step : graph.steps) {
    if (step.node == nullptr || IsNumber(*step.node)) continue;
    step.node->weight.store(std::min(step.node->weight.load(), weight), std::memory_order_relaxed);
    step.node->pending_since.store(since, std::memory_order_relaxed);
  }
  return weight;
}

}  // namespace

Tensor WithinBounds(Tensor recorded) {
  Node& node = *NodeOf(recorded);
  const int64_t bound = SetBounds(node);
  if (bound <= kWeightLimit || node.abstract || node.stored ||
      node.primitive->cost == Cost::kView || client::InForkedChild()) {
    return recorded;
  }
  const size_t site = SiteOf(node);
  const int64_t patience = node.shape->byte_size() <= kSmallValueBytes ? 2 : 3;
  if (site != last_cut_site && bound <= patience * kWeightLimit) return recorded;
  if (Weigh(recorded) <= kWeightLimit) return recorded;
  last_cut_site = site;
  const absl::Status status = BufferOf(recorded, {}).status();
  return status.ok() ? recorded : Failure(status);
}

uint64_t NextSequence() { return recorded_weight + 1; }

}  // namespace tensord::graph
