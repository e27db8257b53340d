// A small kernel is put off until a step needs it, and others join it meanwhile.
#include "compiler/plan/launch_groups.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <optional>
#include <span>
#include <utility>

#include "compiler/plan/step_outputs.h"
#include "core/plan/step_slices.h"

namespace tensord::compiler {
namespace {

constexpr int64_t kMaxSmallKernelBytes = int64_t{4} << 20;
constexpr size_t kMaxGroupSize = 12;
constexpr size_t kMaxGroupArguments = 128;
constexpr int kMaxStepsPassed = 24;  // A kernel that waits keeps its inputs alive.

using Buffers = absl::flat_hash_set<std::pair<Slice::Space, int32_t>>;

void Include(Buffers& buffers, std::span<const Slice> slices) {
  for (const Slice& slice : slices) buffers.emplace(slice.space, slice.index);
}

bool Overlaps(const Buffers& buffers, std::span<const Slice> slices) {
  return std::ranges::any_of(
      slices, [&](const Slice& slice) { return buffers.contains({slice.space, slice.index}); });
}

class LaunchGrouper {
 public:
  explicit LaunchGrouper(const std::vector<KernelSource>& kernels) : old_(kernels) {}

  void Group(Steps& steps) {
    Waiting waiting;
    for (Step& step : std::exchange(steps, {})) {
      const std::optional<std::vector<Slice>> written = OutputsOf(step, old_);
      const std::vector<Slice> used = SlicesOf(step);
      const bool joins = IsSmallKernel(step);
      const bool full = joins ? waiting.steps.size() == kMaxGroupSize ||
                                    waiting.arguments + used.size() > kMaxGroupArguments
                              : ++waiting.passed > kMaxStepsPassed;
      if (full || !written || Overlaps(waiting.written, used) || Overlaps(waiting.used, *written)) {
        Launch(std::exchange(waiting, {}).steps, steps);
      }
      if (!joins) {
        steps.push_back(Renumbered(std::move(step)));
        continue;
      }
      if (waiting.steps.empty()) waiting.passed = 0;
      Include(waiting.used, used);
      Include(waiting.written, *written);
      waiting.arguments += used.size();
      waiting.steps.push_back(std::move(step));
    }
    Launch(std::move(waiting.steps), steps);
  }

  std::vector<KernelSource> TakeKernels() { return std::move(kernels_); }

 private:
  struct Waiting {
    Steps steps;
    Buffers used;
    Buffers written;
    size_t arguments = 0;
    int passed = 0;
  };

  const FusionKernel* FusionOf(const Step& step) const {
    const auto* launch = std::get_if<KernelStep>(&step.action);
    const auto* group =
        launch != nullptr ? std::get_if<KernelGroup>(&old_[launch->kernel]) : nullptr;
    return group != nullptr ? group->data() : nullptr;
  }

  bool IsSmallKernel(const Step& step) const {
    const FusionKernel* fusion = FusionOf(step);
    // A reduction needs more registers than the others should pay for.
    return fusion != nullptr && CanJoinGroup(*fusion->analysis) &&
           fusion->analysis->reuse_axis < 0 && step.bytes <= kMaxSmallKernelBytes &&
           step.flops <= 8 * kMaxSmallKernelBytes;
  }

  Step Renumbered(Step step) {
    if (auto* launch = std::get_if<KernelStep>(&step.action)) {
      launch->kernel = NumberOf({launch->kernel});
    } else if (auto* loop = std::get_if<WhileStep>(&step.action)) {
      Group(loop->condition);
      Group(loop->body);
    } else if (auto* conditional = std::get_if<ConditionalStep>(&step.action)) {
      for (Steps& branch : conditional->branches) Group(branch);
    }
    return step;
  }

  void Launch(Steps members, Steps& steps) {
    if (members.empty()) return;
    // In one order, so that equal layers make equal groups.
    const auto kernel_of = [](const Step& step) {
      return std::get<KernelStep>(step.action).kernel;
    };
    std::ranges::sort(members, {}, kernel_of);
    Step joined = {.name = members[0].name};
    KernelStep launch;
    std::vector<int32_t> parts;
    for (const Step& member : members) {
      const std::vector<Slice>& arguments = std::get<KernelStep>(member.action).arguments;
      launch.arguments.insert(launch.arguments.end(), arguments.begin(), arguments.end());
      parts.push_back(kernel_of(member));
      joined.flops += member.flops;
      joined.bytes += member.bytes;
    }
    launch.kernel = NumberOf(parts);
    joined.action = std::move(launch);
    steps.push_back(std::move(joined));
  }

  int32_t NumberOf(const std::vector<int32_t>& parts) {
    const auto [entry, added] = numbers_.try_emplace(parts, kernels_.size());
    if (!added) return entry->second;
    KernelSource& source = kernels_.emplace_back(old_[parts[0]]);
    for (size_t i = 1; i < parts.size(); ++i) {
      std::get<KernelGroup>(source).push_back(std::get<KernelGroup>(old_[parts[i]])[0]);
    }
    return entry->second;
  }

  const std::vector<KernelSource>& old_;
  std::vector<KernelSource> kernels_;
  absl::flat_hash_map<std::vector<int32_t>, int32_t> numbers_;
};

}  // namespace

std::vector<KernelSource> GroupLaunches(Steps& steps, const std::vector<KernelSource>& kernels) {
  LaunchGrouper grouper(kernels);
  grouper.Group(steps);
  return grouper.TakeKernels();
}

}  // namespace tensord::compiler
