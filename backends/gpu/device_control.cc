#include "backends/gpu/device_control.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <set>
#include <span>
#include <utility>
#include <vector>

#include "backends/gpu/launches.h"
#include "backends/gpu/segments.h"
#include "backends/runtime/lowering.h"
#include "core/base/status_macros.h"

namespace tensord::backends {
namespace {

// Building a graph takes as long as dozens of decisions on the host.
constexpr int64_t kDecisionsBeforeGraph = 8;
constexpr size_t kMostGraphsOfNode = 16;
constexpr int64_t kMostGraphLaunches = 2048;

// What lies within a node, with each loop's body counted once.
struct Extent {
  void Add(const Sequence& sequence, int depth) {
    for (const Node& node : sequence) Add(node, depth);
  }

  void Add(const Node& node, int depth) {
    is_recordable &= depth < DecisionState::kMostDepth && ++launches <= kMostGraphLaunches;
    if (!is_recordable) return;
    if (const auto* leaf = std::get_if<Leaf>(&node.action)) {
      const Operation& operation = *leaf->operation;
      is_recordable = operation.partition().parts() == 1 &&
                      operation.placement() == Operation::Placement::kInTurn;
      nanoseconds += kLaunchNanoseconds + operation.partition().part_nanoseconds();
      for (const Leaf& each : StepsOfLeaf(*leaf)) {
        for (const Slice& slice : SlicesOf(*each.step)) Use(slice);
        ++launches;
      }
    } else if (const auto* loop = std::get_if<Loop>(&node.action)) {
      has_loop = true;
      has_decision |= !loop->trip_count;
      if (!loop->trip_count) Use(loop->predicate);
      // A graph has the condition ahead of the loop, and again at the end of its body.
      for (const Sequence* part : {&loop->condition, &loop->body, &loop->condition}) {
        Add(*part, depth + 1);
      }
    } else if (const auto* branch = std::get_if<Branch>(&node.action)) {
      has_decision = true;
      Use(branch->selector);
      for (const Sequence& each : branch->branches) Add(each, depth + 1);
    } else {
      is_recordable = false;
    }
  }

  void Use(const Slice& slice) { buffers.emplace(slice.space, slice.index); }

  bool is_recordable = true;
  bool has_decision = false;
  bool has_loop = false;
  int64_t launches = 0;
  double nanoseconds = 0;
  // The workspace goes with the scratch buffer.
  std::set<std::pair<Slice::Space, int32_t>> buffers = {{Slice::Space::kScratch, 0}};
};

// The Walker's place at a decision. Counted loops take their progress from the DecisionState.
using Path = std::vector<Place>;

class ControlRecorder {
 public:
  ControlRecorder(DecidingGraph& graph, const ControlResources& resources, const Bindings& bindings)
      : graph_(graph), resources_(resources), bindings_(bindings) {}

  // Gives the path of each decision that may stop, from number 1 on. A loop's condition has run.
  absl::StatusOr<std::vector<Path>> Record(const Node& root) && {
    Block whole;
    path_ = {{&root}};
    TD_RETURN_IF_ERROR(AddControl(whole, root));
    return std::move(stops_);
  }

 private:
  // Neighbouring launches are recorded together, so that they may overlap.
  struct Block {
    int number = 0;
    std::vector<Leaf> unrecorded;
  };

  // Whatever follows a loop in `outer` goes into `guarded`, which a stop skips.
  struct Cursor {
    Block& outer;
    std::optional<Block> guarded;
    bool may_have_stopped = false;
  };

  absl::Status Flush(Block& block, const std::optional<Decision>& decision = {}) {
    if (block.unrecorded.empty() && !decision) return absl::OkStatus();
    Stream stream = resources_.capture_stream;
    return graph_.Record(block.number, stream, [&]() -> absl::Status {
      TD_RETURN_IF_ERROR(IssueSteps(std::exchange(block.unrecorded, {}), bindings_,
                                    resources_.timeline.driver(), stream));
      return decision ? resources_.graphs.Decide(*decision, stream) : absl::OkStatus();
    });
  }

  absl::Status EndGuard(Cursor& cursor) {
    return cursor.guarded ? Flush(*cursor.guarded) : absl::OkStatus();
  }

  absl::StatusOr<Block*> NextBlock(Cursor& cursor) {
    if (std::exchange(cursor.may_have_stopped, false)) {
      TD_RETURN_IF_ERROR(EndGuard(cursor));
      TD_ASSIGN_OR_RETURN(const uint64_t condition, graph_.NewCondition(cursor.outer.number));
      TD_RETURN_IF_ERROR(Flush(cursor.outer, Decision{Decision::Kind::kUnlessStopped, condition}));
      TD_ASSIGN_OR_RETURN(const int number, graph_.AddChoice(cursor.outer.number, condition, 1));
      cursor.guarded = Block{number};
    }
    return cursor.guarded ? &*cursor.guarded : &cursor.outer;
  }

  absl::Status AddSequence(Cursor& cursor, const Sequence& sequence) {
    for (const Node& node : sequence) {
      path_.push_back({&node, sequence.data() + sequence.size()});
      if (const auto* loop = std::get_if<Loop>(&node.action)) {
        TD_RETURN_IF_ERROR(AddCondition(cursor, *loop));
      }
      TD_ASSIGN_OR_RETURN(Block * block, NextBlock(cursor));
      const size_t stops = stops_.size();
      if (const auto* leaf = std::get_if<Leaf>(&node.action)) {
        std::ranges::copy(StepsOfLeaf(*leaf), std::back_inserter(block->unrecorded));
      } else {
        TD_RETURN_IF_ERROR(AddControl(*block, node));
      }
      cursor.may_have_stopped = stops_.size() > stops;
      path_.pop_back();
    }
    return absl::OkStatus();
  }

  absl::Status AddCondition(Cursor& cursor, const Loop& loop) {
    path_.back().progress = Loop::kAfterCondition;
    return AddSequence(cursor, loop.condition);
  }

  absl::Status AddControl(Block& block, const Node& node) {
    TD_ASSIGN_OR_RETURN(const uint64_t condition, graph_.NewCondition(block.number));
    const auto* loop = std::get_if<Loop>(&node.action);
    return loop != nullptr ? AddLoop(block, *loop, condition)
                           : AddBranch(block, std::get<Branch>(node.action), condition);
  }

  // Its first decision never stops, so that every launch makes progress.
  absl::Status AddLoop(Block& block, const Loop& loop, uint64_t condition) {
    using enum Decision::Kind;
    Decision decision = {.kind = kWhile, .condition = condition, .depth = std::ssize(path_) - 1};
    if (loop.trip_count) {
      decision.kind = decision.depth == 0 ? kNextCount : kFirstCount;
      decision.limit = *loop.trip_count;
    } else {
      decision.address = bindings_.At(loop.predicate);
    }
    TD_RETURN_IF_ERROR(Flush(block, decision));
    TD_ASSIGN_OR_RETURN(const int number, graph_.AddLoop(block.number, condition));
    Block body = {number};
    Cursor cursor = {body};
    path_.back().progress = Loop::kAfterBody;
    TD_RETURN_IF_ERROR(AddSequence(cursor, loop.body));
    TD_RETURN_IF_ERROR(AddCondition(cursor, loop));
    TD_RETURN_IF_ERROR(EndGuard(cursor));
    stops_.push_back(path_);
    decision.number = stops_.size();
    if (loop.trip_count) decision.kind = kNextCount;
    return Flush(body, decision);
  }

  absl::Status AddBranch(Block& block, const Branch& branch, uint64_t condition) {
    const auto count = static_cast<int>(branch.branches.size());
    TD_RETURN_IF_ERROR(Flush(block, Decision{Decision::Kind::kBranch, condition,
                                             bindings_.At(branch.selector), count - 1}));
    TD_ASSIGN_OR_RETURN(const int first, graph_.AddChoice(block.number, condition, count));
    for (int i = 0; i < count; ++i) {
      Block taken = {first + i};
      Cursor cursor = {taken};
      TD_RETURN_IF_ERROR(AddSequence(cursor, branch.branches[i]));
      TD_RETURN_IF_ERROR(EndGuard(cursor));
      TD_RETURN_IF_ERROR(Flush(taken));
    }
    return absl::OkStatus();
  }

  DecidingGraph& graph_;
  const ControlResources& resources_;
  const Bindings& bindings_;
  Path path_;
  std::vector<Path> stops_;
};

class GraphDecider final : public Decider {
 public:
  GraphDecider(const Node& node, Extent extent, const ControlResources& resources)
      : node_(node), extent_(std::move(extent)), resources_(resources) {}

  absl::StatusOr<std::optional<Path>> Run(const Bindings& bindings, int64_t progress,
                                          Fetcher fetch) override {
    TD_ASSIGN_OR_RETURN(OpaqueGraph * graph, GraphFor(bindings));
    if (graph == nullptr) return std::nullopt;
    Timeline& timeline = resources_.timeline;
    if (extent_.has_loop) {
      TD_RETURN_IF_ERROR(resources_.graphs.Decide({.limit = progress}, timeline.stream()));
    }
    TD_RETURN_IF_ERROR(timeline.driver().LaunchGraph(graph, timeline.stream()));
    if (!extent_.has_loop) {
      TD_RETURN_IF_ERROR(timeline.Pace(extent_.nanoseconds));
      return Path();
    }
    DecisionState state;
    TD_RETURN_IF_ERROR(
        fetch(resources_.graphs.state(), std::as_writable_bytes(std::span(&state, 1))));
    if (state.stopped_at == 0) return Path();
    Path path = stops_.at(state.stopped_at - 1);
    for (size_t depth = 0; depth < path.size(); ++depth) {
      const auto* loop = std::get_if<Loop>(&path[depth].node->action);
      if (loop != nullptr && loop->trip_count) path[depth].progress = state.passes[depth];
    }
    return path;
  }

 private:
  struct Recording {
    int64_t uses = 0;
    int64_t last_use = 0;
    Owned<OpaqueGraph> graph;
  };

  // Null while the host is to decide.
  absl::StatusOr<OpaqueGraph*> GraphFor(const Bindings& bindings) {
    if (has_failed_) return nullptr;
    if (recordings_.size() > kMostGraphsOfNode) {
      const auto oldest = std::ranges::min_element(
          recordings_, {}, [](const auto& entry) { return entry.second.last_use; });
      TD_RETURN_IF_ERROR(resources_.timeline.driver().Synchronize(resources_.timeline.stream()));
      recordings_.erase(oldest);
    }
    std::vector<std::byte*> addresses;
    for (const auto& [space, index] : extent_.buffers)
      addresses.push_back(bindings.At(Slice{space, index}));
    Recording& recording = recordings_[addresses];
    recording.last_use = ++uses_;
    if (++recording.uses == kDecisionsBeforeGraph) {
      // A library's work may be of a kind that such a graph cannot hold. A real error shows later.
      has_failed_ = !Build(bindings, recording).ok();
    }
    return recording.graph.get();
  }

  absl::Status Build(const Bindings& bindings, Recording& recording) {
    TD_ASSIGN_OR_RETURN(const std::unique_ptr<DecidingGraph> graph, resources_.graphs.NewGraph());
    TD_ASSIGN_OR_RETURN(stops_, ControlRecorder(*graph, resources_, bindings).Record(node_));
    TD_ASSIGN_OR_RETURN(recording.graph, graph->Finish());
    return absl::OkStatus();
  }

  const Node& node_;
  const Extent extent_;
  const ControlResources resources_;
  std::map<std::vector<std::byte*>, Recording> recordings_;
  std::vector<Path> stops_;  // The same in every recording.
  int64_t uses_ = 0;
  bool has_failed_ = false;
};

}  // namespace

void DecideOnDevice(Sequence& sequence, const ControlResources& resources) {
  for (Node& node : sequence) {
    if (auto* loop = std::get_if<Loop>(&node.action)) {
      DecideOnDevice(loop->condition, resources);
      DecideOnDevice(loop->body, resources);
    } else if (auto* branch = std::get_if<Branch>(&node.action)) {
      for (Sequence& each : branch->branches) DecideOnDevice(each, resources);
    } else {
      continue;
    }
    Extent extent;
    extent.Add(node, 0);
    if (extent.is_recordable && extent.has_decision && extent.nanoseconds <= kPartNanoseconds) {
      node.decider = std::make_shared<GraphDecider>(node, std::move(extent), resources);
    }
  }
}

}  // namespace tensord::backends
