#include "compiler/plan/short_loops.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "compiler/cost/cost_model.h"
#include "core/plan/step_slices.h"

namespace tensord::compiler {
namespace {

constexpr double kMaxStepNanoseconds = 1000;   // Far below what other threads would help with.
constexpr double kBurstNanoseconds = 100'000;  // The kernel cannot be interrupted.
constexpr size_t kMaxLoopBuffers = 512;

class LoopJoiner {
 public:
  LoopJoiner(const Target& target, Resources& resources) : target_(target), resources_(resources) {}

  void Join(Steps& steps) {
    for (Step& step : std::exchange(steps, {})) {
      if (auto* loop = std::get_if<WhileStep>(&step.action)) {
        if (std::optional<LoopKernel> kernel = KernelFor(*loop)) {
          WriteBursts(std::move(step), *std::move(kernel), steps);
          continue;
        }
        Join(loop->condition);
        Join(loop->body);
      } else if (auto* conditional = std::get_if<ConditionalStep>(&step.action)) {
        for (Steps& branch : conditional->branches) Join(branch);
      } else if (auto* launch = std::get_if<KernelStep>(&step.action)) {
        const auto [entry, added] = numbers_.try_emplace(launch->kernel, kernels_.size());
        if (added) kernels_.push_back(resources_.kernels()[launch->kernel]);
        launch->kernel = entry->second;
      }
      steps.push_back(std::move(step));
    }
  }

  std::vector<KernelSource> TakeKernels() { return std::move(kernels_); }

 private:
  // Its time is that of one pass.
  std::optional<LoopKernel> KernelFor(const WhileStep& loop) const {
    LoopKernel kernel;
    if (loop.trip_count == 0 || !Include(loop.body, kernel) || !Include(loop.condition, kernel)) {
      return std::nullopt;
    }
    if (!loop.trip_count) IncludeBuffer(loop.predicate, kernel);
    kernel.loop = loop;
    return kernel;
  }

  // False if a step is not short.
  bool Include(const Steps& steps, LoopKernel& kernel) const {
    for (const Step& step : steps) {
      double nanoseconds = 1;
      if (const auto* launch = std::get_if<KernelStep>(&step.action)) {
        const auto* group = std::get_if<KernelGroup>(&resources_.kernels()[launch->kernel]);
        if (group == nullptr) return false;
        kernel.kernels.emplace(launch->kernel, *group);
        nanoseconds = EstimateNanoseconds(*group->front().analysis, target_);
      } else if (const auto* conditional = std::get_if<ConditionalStep>(&step.action)) {
        const auto fits = [&](const Steps& branch) { return Include(branch, kernel); };
        if (!std::ranges::all_of(conditional->branches, fits)) return false;
      } else if (std::holds_alternative<CopyStep>(step.action)) {
        nanoseconds += MemoryNanoseconds(static_cast<double>(step.bytes), target_);
      } else {
        return false;
      }
      for (const Slice& slice : SlicesOf(step)) IncludeBuffer(slice, kernel);
      if (nanoseconds > kMaxStepNanoseconds || kernel.buffers.size() > kMaxLoopBuffers)
        return false;
      kernel.nanoseconds += nanoseconds;
    }
    return true;
  }

  static void IncludeBuffer(const Slice& slice, LoopKernel& kernel) {
    if (std::ranges::count(kernel.buffers, slice) == 0) kernel.buffers.push_back(slice);
  }

  // A loop without a count tests its condition again after each burst, which changes nothing.
  void WriteBursts(Step step, LoopKernel kernel, Steps& steps) {
    auto& loop = std::get<WhileStep>(step.action);
    const double pass_nanoseconds = kernel.nanoseconds + 1;
    int64_t most = 1 + static_cast<int64_t>(kBurstNanoseconds / pass_nanoseconds);
    most = std::min(most, loop.trip_count.value_or(most));
    const auto burst = [&](int64_t passes) {
      KernelStep launch = {static_cast<int32_t>(kernels_.size()), kernel.buffers};
      launch.arguments.push_back(resources_.Number(passes));
      Step result = {.action = std::move(launch), .name = step.name};
      // A count that is not known is taken to be one, as it is for any loop.
      const int64_t counted = loop.trip_count ? passes : 1;
      result.flops = counted * Total(kernel.loop.body, &Step::flops);
      result.bytes = counted * Total(kernel.loop.body, &Step::bytes);
      return result;
    };
    if (loop.trip_count && *loop.trip_count % most > 0) {
      steps.push_back(burst(*loop.trip_count % most));
    }
    loop.body = {burst(most)};
    if (loop.trip_count) *loop.trip_count /= most;
    kernel.nanoseconds = pass_nanoseconds * static_cast<double>(most);
    kernels_.emplace_back(std::move(kernel));
    Join(loop.condition);
    steps.push_back(std::move(step));
  }

  // Of a conditional's branches, the costliest counts.
  static int64_t Total(const Steps& steps, int64_t Step::* measure) {
    int64_t total = 0;
    for (const Step& step : steps) {
      int64_t most = step.*measure;
      if (const auto* conditional = std::get_if<ConditionalStep>(&step.action)) {
        for (const Steps& branch : conditional->branches)
          most = std::max(most, Total(branch, measure));
      }
      total += most;
    }
    return total;
  }

  const Target& target_;
  Resources& resources_;
  std::vector<KernelSource> kernels_;
  absl::flat_hash_map<int32_t, int32_t> numbers_;
};

}  // namespace

std::vector<KernelSource> JoinShortLoops(Steps& steps, const Target& target, Resources& resources) {
  LoopJoiner joiner(target, resources);
  joiner.Join(steps);
  return joiner.TakeKernels();
}

}  // namespace tensord::compiler
