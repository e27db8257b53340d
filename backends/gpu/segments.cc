#include "backends/gpu/segments.h"

#include <absl/hash/hash.h>

#include <algorithm>
#include <set>
#include <unordered_map>
#include <utility>
#include <vector>

#include "backends/gpu/launches.h"
#include "backends/runtime/lowering.h"
#include "core/base/status_macros.h"

namespace tensord::backends {
namespace {

constexpr int64_t kLeastSegmentLaunches = 3;  // Fewer are no faster as a graph.
constexpr int64_t kMostSegmentLaunches = 256;
// A client that queues executions holds several sets of results at once.
constexpr size_t kMostAddressSets = 48;

using Leaves = std::vector<Leaf>;

double NanosecondsOf(const Leaves& leaves) {
  double nanoseconds = 0;
  for (const Leaf& leaf : leaves) {
    nanoseconds += kLaunchNanoseconds + leaf.operation->partition().part_nanoseconds();
  }
  return nanoseconds;
}

bool WritesWhatItUses(const SmallCopy& writer, const SmallCopy& user) {
  const auto meets = [&](const std::byte* start) {
    return start < writer.destination + writer.bytes && writer.destination < start + user.bytes;
  };
  return meets(user.source) || meets(user.destination);
}

class Segment final : public Operation {
 public:
  Segment(Leaves leaves, Driver& driver, Stream capture_stream)
      : leaves_(std::move(leaves)), driver_(driver), capture_stream_(capture_stream) {
    set_nanoseconds(NanosecondsOf(leaves_));
    // The workspace goes with the scratch buffer.
    std::set<std::pair<Slice::Space, int32_t>> buffers = {{Slice::Space::kScratch, 0}};
    for (const Leaf& leaf : leaves_) {
      for (const Slice& slice : SlicesOf(*leaf.step)) buffers.emplace(slice.space, slice.index);
    }
    for (const auto& [space, index] : buffers) buffers_.push_back({space, index});
    addresses_.resize(buffers_.size());
  }

  const Leaves& leaves() const { return leaves_; }

  absl::Status Run(const Bindings& bindings, Stream stream, int64_t /*part*/) override {
    for (size_t i = 0; i < buffers_.size(); ++i) addresses_[i] = bindings.At(buffers_[i]);
    if (recordings_.size() > kMostAddressSets) TD_RETURN_IF_ERROR(ForgetOldest(stream));
    Recording& recording = recordings_[addresses_];
    recording.last_use = ++uses_;
    if (++recording.uses == 2) recording.graph = Capture(bindings);
    if (recording.graph == nullptr) return RunLeaves(bindings, stream);
    return driver_.LaunchGraph(recording.graph.get(), stream);
  }

 private:
  struct Recording {
    int64_t uses = 0;
    int64_t last_use = 0;
    Owned<OpaqueGraph> graph;
  };

  absl::Status RunLeaves(const Bindings& bindings, Stream stream) const {
    return IssueSteps(leaves_, bindings, driver_, stream);
  }

  // Null if it fails: the launches then stay separate, and any real error shows there.
  Owned<OpaqueGraph> Capture(const Bindings& bindings) const {
    if (!driver_.BeginCapture(capture_stream_).ok()) return nullptr;
    const absl::Status status = RunLeaves(bindings, capture_stream_);
    absl::StatusOr<Owned<OpaqueGraph>> graph = driver_.EndCapture(capture_stream_);
    return status.ok() && graph.ok() ? *std::move(graph) : nullptr;
  }

  absl::Status ForgetOldest(Stream stream) {
    const auto oldest = std::min_element(
        recordings_.begin(), recordings_.end(),
        [](const auto& a, const auto& b) { return a.second.last_use < b.second.last_use; });
    if (oldest->second.graph != nullptr) TD_RETURN_IF_ERROR(driver_.Synchronize(stream));
    recordings_.erase(oldest);
    return absl::OkStatus();
  }

  Leaves leaves_;
  Driver& driver_;
  Stream capture_stream_;
  std::vector<Slice> buffers_;  // The start of each that the leaves use.
  std::vector<std::byte*> addresses_;
  std::unordered_map<std::vector<std::byte*>, Recording, absl::Hash<std::vector<std::byte*>>>
      recordings_;
  int64_t uses_ = 0;
};

// How many copies of the leaves fit into one segment.
int64_t CopiesThatFit(const Leaves& leaves) {
  return std::min(kMostSegmentLaunches / std::ssize(leaves),
                  static_cast<int64_t>(kPartNanoseconds / NanosecondsOf(leaves)));
}

Leaves Repeated(const Leaves& leaves, int64_t count) {
  Leaves repeated;
  for (int64_t i = 0; i < count; ++i) repeated.insert(repeated.end(), leaves.begin(), leaves.end());
  return repeated;
}

class SegmentJoiner {
 public:
  SegmentJoiner(Driver& driver, Stream capture_stream)
      : driver_(driver), capture_stream_(capture_stream) {}

  Sequence Join(Sequence sequence) && {
    for (Node& node : sequence) Add(std::move(node));
    Flush();
    return std::move(joined_);
  }

 private:
  SegmentJoiner Nested() const { return {driver_, capture_stream_}; }

  void Add(Node node) {
    if (const auto* leaf = std::get_if<Leaf>(&node.action)) {
      const Operation& operation = *leaf->operation;
      if (operation.partition().parts() == 1 &&
          operation.placement() == Operation::Placement::kInTurn) {
        return AddToRun({*leaf});
      }
    } else if (auto* loop = std::get_if<Loop>(&node.action)) {
      if (loop->trip_count) return AddCountedLoop(*loop->trip_count, std::move(loop->body));
      loop->condition = Nested().Join(std::move(loop->condition));
      loop->body = Nested().Join(std::move(loop->body));
    } else if (auto* choice = std::get_if<Branch>(&node.action)) {
      for (Sequence& branch : choice->branches) {
        branch = Nested().Join(std::move(branch));
      }
    }
    Flush();
    joined_.push_back(std::move(node));
  }

  // A body that is one short run is unrolled as far as a segment allows. Every pass of what is left
  // of the loop has the same addresses, so one graph serves them all.
  void AddCountedLoop(int64_t trip_count, Sequence body) {
    SegmentJoiner inner = Nested();
    for (Node& node : body) inner.Add(std::move(node));
    Leaves rest;
    if (inner.joined_.empty()) {
      const int64_t copies = std::max<int64_t>(CopiesThatFit(inner.run_), 1);
      if (trip_count <= copies) return AddToRun(Repeated(inner.run_, trip_count));
      rest = Repeated(inner.run_, trip_count % copies);
      inner.run_ = Repeated(inner.run_, copies);
      trip_count /= copies;
    }
    Flush();
    joined_.push_back({Loop{.trip_count = trip_count, .body = std::move(inner).Join({})}});
    AddToRun(rest);
  }

  void AddToRun(const Leaves& leaves) {
    const double nanoseconds = NanosecondsOf(leaves);
    if (std::ssize(run_) + std::ssize(leaves) > kMostSegmentLaunches ||
        run_nanoseconds_ + nanoseconds > kPartNanoseconds) {
      Flush();
    }
    run_.insert(run_.end(), leaves.begin(), leaves.end());
    run_nanoseconds_ += nanoseconds;
  }

  void Flush() {
    if (std::ssize(run_) >= kLeastSegmentLaunches) {
      joined_.push_back({Leaf{std::make_shared<Segment>(run_, driver_, capture_stream_)}});
    } else {
      for (const Leaf& leaf : run_) joined_.push_back({leaf});
    }
    run_.clear();
    run_nanoseconds_ = 0;
  }

  Driver& driver_;
  Stream capture_stream_;
  Sequence joined_;
  Leaves run_;  // Follows `joined_`.
  double run_nanoseconds_ = 0;
};

}  // namespace

absl::Status IssueSteps(std::span<const Leaf> leaves, const Bindings& bindings, Driver& driver,
                        Stream stream) {
  std::vector<SmallCopy> copies;
  const auto flush = [&] {
    return copies.empty() ? absl::OkStatus() : driver.CopyAll(std::exchange(copies, {}), stream);
  };
  for (const Leaf& leaf : leaves) {
    const auto* step = std::get_if<CopyStep>(&leaf.step->action);
    if (step == nullptr || step->source.size > SmallCopy::kMostBytes) {
      TD_RETURN_IF_ERROR(flush());
      TD_RETURN_IF_ERROR(leaf.operation->Run(bindings, stream, 0));
      continue;
    }
    const SmallCopy copy = {bindings.At(step->source), bindings.At(step->destination),
                            step->source.size};
    const auto must_come_first = [&](const SmallCopy& other) {
      return WritesWhatItUses(copy, other) || WritesWhatItUses(other, copy);
    };
    if (copies.size() == SmallCopy::kMostAtOnce || std::ranges::any_of(copies, must_come_first)) {
      TD_RETURN_IF_ERROR(flush());
    }
    copies.push_back(copy);
  }
  return flush();
}

std::span<const Leaf> StepsOfLeaf(const Leaf& leaf) {
  if (leaf.step != nullptr) return {&leaf, 1};
  return static_cast<const Segment&>(*leaf.operation).leaves();
}

Sequence JoinIntoSegments(Sequence sequence, Driver& driver, Stream capture_stream) {
  return SegmentJoiner(driver, capture_stream).Join(std::move(sequence));
}

}  // namespace tensord::backends
