#include "backends/runtime/profiler.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include <chrono>
#include <optional>
#include <utility>

#include "core/base/status_macros.h"

namespace tensord::backends {
namespace {

constexpr size_t kMostSpans = 100'000;

// Gives a step's kind and detail.
struct StepDescriber {
  const Plan& plan;

  ProfileStep operator()(const KernelStep& step) const {
    const Kernel& kernel = plan.kernels[step.kernel];
    return {.kind = "kernel",
            .detail = absl::StrCat(kernel.symbol, ", ", kernel.task_count, " tasks")};
  }
  ProfileStep operator()(const CopyStep& /*step*/) const { return {.kind = "copy"}; }
  ProfileStep operator()(const GemmStep& step) const {
    return {.kind = "gemm",
            .detail = absl::StrFormat("%s[%s] m=%d n=%d k=%d", AbslView(Name(step.input_type)),
                                      absl::StrJoin(step.batch, ","), step.m, step.n, step.k)};
  }
  ProfileStep operator()(const RaggedGemmStep& step) const {
    ProfileStep described = (*this)(step.product);
    described.detail += step.axis == RaggedGemmStep::Axis::kRows ? ", ragged m" : ", ragged k";
    return described;
  }
  ProfileStep operator()(const ConvolutionStep& step) const {
    return {.kind = "convolution",
            .detail = absl::StrFormat("%s[%d] %s by %s, %d to %d", AbslView(Name(step.type)),
                                      step.batch, absl::StrJoin(step.input_size, "x"),
                                      absl::StrJoin(step.filter_size, "x"), step.input_features,
                                      step.output_features)};
  }
  ProfileStep operator()(const AttentionStep& step) const {
    return {.kind = "attention",
            .detail = absl::StrFormat("%s[%d,%d] %dx%d depth=%d", AbslView(Name(step.type)),
                                      step.batch, step.heads, step.queries, step.keys, step.depth)};
  }
  ProfileStep operator()(const RadixSortStep& step) const {
    return {.kind = "sort", .detail = absl::StrCat(step.rows, " rows of ", step.length)};
  }
  ProfileStep operator()(const RoutineStep& step) const {
    const Routine& r = step.routine;
    return {.kind = r.is_fourier() ? "fft" : "factorisation",
            .detail = absl::StrFormat(
                "%s %s[%d] %s", kRoutineNames[static_cast<int>(r.kind)], AbslView(Name(r.type)),
                r.batch, absl::StrJoin(r.is_fourier() ? r.lengths : Dims{r.rows, r.columns}, "x"))};
  }
  ProfileStep operator()(const CustomKernelStep& step) const {
    return {.kind = "custom", .detail = step.call.name};
  }
  ProfileStep operator()(const auto& /*never_a_leaf*/) const { return {}; }
};

ProfileStep DescribeStep(const Plan& plan, const Step& step) {
  ProfileStep described = std::visit(StepDescriber{plan}, step.action);
  described.name = step.name;
  described.flops = step.flops;
  described.bytes = step.bytes;
  return described;
}

class HostProfiler final : public Profiler {
 public:
  using Profiler::Profiler;

 private:
  using Clock = std::chrono::steady_clock;

  absl::Status Time(int32_t step, absl::FunctionRef<absl::Status()> issue) override {
    const Clock::time_point start = Clock::now();
    TD_RETURN_IF_ERROR(issue());
    const std::chrono::nanoseconds took = Clock::now() - start;
    if (!origin_) origin_ = start;
    Note({step, std::chrono::nanoseconds(start - *origin_).count(), took.count()});
    return absl::OkStatus();
  }

  std::optional<Clock::time_point> origin_;
};

}  // namespace

class Profiler::TimedOperation final : public Operation {
 public:
  TimedOperation(std::shared_ptr<Operation> inner, Profiler& profiler, int32_t step)
      : inner_(std::move(inner)), profiler_(profiler), step_(step) {
    set_partition(inner_->partition());
    set_placement(inner_->placement());
  }

  absl::Status Run(const Bindings& bindings, Stream stream, int64_t part) override {
    if (part == 0) ++profiler_.profile_.steps[step_].runs;
    return profiler_.Time(step_, [&] { return inner_->Run(bindings, stream, part); });
  }

 private:
  const std::shared_ptr<Operation> inner_;
  Profiler& profiler_;
  const int32_t step_;
};

Profiler::Profiler(const Plan& plan, Sequence sequence) : sequence_(std::move(sequence)) {
  Instrument(plan, sequence_);
}

void Profiler::Instrument(const Plan& plan, Sequence& sequence) {
  for (Node& node : sequence) {
    if (auto* leaf = std::get_if<Leaf>(&node.action)) {
      const auto step = static_cast<int32_t>(profile_.steps.size());
      profile_.steps.push_back(DescribeStep(plan, *leaf->step));
      leaf->operation = std::make_shared<TimedOperation>(leaf->operation, *this, step);
    } else if (auto* loop = std::get_if<Loop>(&node.action)) {
      Instrument(plan, loop->condition);
      Instrument(plan, loop->body);
    } else if (auto* branch = std::get_if<Branch>(&node.action)) {
      for (Sequence& each : branch->branches) Instrument(plan, each);
    }
  }
}

void Profiler::Note(const ProfileSpan& span) {
  profile_.steps[span.step].nanoseconds += span.nanoseconds;
  profile_.nanoseconds = span.start_nanoseconds + span.nanoseconds;
  if (profile_.spans.size() < kMostSpans) {
    profile_.spans.push_back(span);
  } else {
    ++profile_.dropped_spans;
  }
}

absl::StatusOr<Profile> Profiler::Finish() { return std::move(profile_); }

std::unique_ptr<Profiler> MakeHostProfiler(const Plan& plan, const Sequence& sequence) {
  return std::make_unique<HostProfiler>(plan, sequence);
}

}  // namespace tensord::backends
