#include "backends/gpu/library_steps.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <bit>
#include <chrono>
#include <numeric>
#include <vector>

#include "backends/runtime/lowering.h"
#include "backends/runtime/memory_pool.h"
#include "core/base/status_macros.h"

namespace tensord::backends {
namespace {

void AppendToKey(std::string& key, const Dims& dims) {
  absl::StrAppend(&key, "[", absl::StrJoin(dims, ","), "]");
}
void AppendToKey(std::string& key, double value) {
  absl::StrAppend(&key, std::bit_cast<uint64_t>(value), ",");
}
void AppendToKey(std::string& key, auto value) {
  absl::StrAppend(&key, static_cast<int64_t>(value), ",");
}

std::string KeyFrom(const Step& step, const auto&... fields) {
  std::string key = absl::StrCat(step.action.index(), ":");
  (AppendToKey(key, fields), ...);
  for (const Slice& slice : SlicesOf(step)) AppendToKey(key, AlignmentOf(slice.offset));
  return key;
}

absl::StatusOr<std::chrono::nanoseconds> TimePlan(LibraryPlan& plan,
                                                  const std::vector<std::byte*>& arrays,
                                                  std::byte* workspace, Timeline& timeline) {
  constexpr int kRounds = 3;  // The first also loads the kernel.
  constexpr int kRuns = 4;
  auto best = std::chrono::nanoseconds::max();
  for (int round = 0; round < kRounds; ++round) {
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < kRuns; ++i)
      TD_RETURN_IF_ERROR(plan.Run(arrays, workspace, timeline.stream()));
    TD_RETURN_IF_ERROR(timeline.driver().Synchronize(timeline.stream()));
    best = std::min(best, std::chrono::steady_clock::now() - start);
  }
  return best;
}

}  // namespace

int64_t AlignmentOf(int64_t bytes) { return std::gcd(bytes, kBufferAlignment); }

std::optional<std::string> LibraryKey(const Step& step) {
  if (const auto* s = std::get_if<GemmStep>(&step.action)) {
    return KeyFrom(step, s->input_type, s->output_type, s->batch, s->m, s->n, s->k, s->a.strides,
                   s->b.strides, s->out.strides, s->alpha, s->bias.has_value(),
                   s->addend.has_value(), s->activation, s->allow_tf32,
                   s->b_type.value_or(s->input_type), s->a_scale.has_value(),
                   s->scales_are_vectors);
  }
  if (const auto* s = std::get_if<ConvolutionStep>(&step.action)) {
    return KeyFrom(step, s->writes, s->type, s->batch, s->input_features, s->output_features,
                   s->groups, s->input_size, s->filter_size, s->output_size, s->strides,
                   s->dilations, s->padding_low, s->padding_high, s->bias.has_value(),
                   s->addend.has_value(), s->activation, s->allow_tf32);
  }
  if (const auto* s = std::get_if<AttentionStep>(&step.action)) {
    return KeyFrom(step, s->type, s->batch, s->heads, s->heads_per_key, s->queries, s->keys,
                   s->depth, s->value_depth, s->query.strides, s->key.strides, s->value.strides,
                   s->out.strides, s->scale, s->causal);
  }
  return std::nullopt;
}

absl::StatusOr<std::shared_ptr<LibraryPlan>> FastestPlan(const Step& step,
                                                         const LibraryPlans& plans, Device& device,
                                                         MemoryAccount* account,
                                                         Timeline& timeline) {
  if (plans.size() == 1) return plans.front();
  std::vector<Slice> slices = SlicesOf(step);
  Slice& workspace = slices.emplace_back();
  for (const auto& plan : plans) workspace.size = std::max(workspace.size, plan->workspace_bytes());
  std::vector<std::unique_ptr<Memory>> buffers;
  std::vector<std::byte*> arrays;
  for (const Slice& slice : slices) {
    const int64_t offset = slice.offset % kBufferAlignment;
    absl::StatusOr<std::unique_ptr<Memory>> buffer = device.Allocate(offset + slice.size, account);
    if (!buffer.ok()) return plans.front();
    arrays.push_back(PooledMemory::Of(**buffer).address() + offset);
    buffers.push_back(*std::move(buffer));
  }
  std::byte* workspace_address = arrays.back();
  arrays.pop_back();

  std::shared_ptr<LibraryPlan> fastest;
  auto best = std::chrono::nanoseconds::max();
  for (const auto& plan : plans) {
    TD_ASSIGN_OR_RETURN(const auto time, TimePlan(*plan, arrays, workspace_address, timeline));
    if (time >= best) continue;
    best = time;
    fastest = plan;
  }
  return fastest;
}

}  // namespace tensord::backends
