#include "compiler/plan/arena.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <utility>

#include "compiler/index/dims.h"
#include "compiler/plan/packing.h"
#include "compiler/plan/step_outputs.h"
#include "core/plan/step_slices.h"

namespace tensord::compiler {
namespace {

class Lifetimes {
 public:
  Lifetimes(Steps& steps, const std::vector<int64_t>& sizes,
            const std::vector<KernelSource>& kernels)
      : sizes_(sizes), buffers_(sizes.size()) {
    for (Step& step : steps) {
      NoteVacancies(step, kernels);
      Walk(step);
      for (const int32_t result : std::exchange(touched_results_, {})) last_touch_[result] = clock_;
    }
  }

  // Those that no step uses have no bytes.
  const std::vector<Extent>& buffers() const { return buffers_; }
  // The times before a step overwrites a result, and after anything last used what was there.
  const std::vector<Extent>& vacancies() const { return vacancies_; }
  int32_t ResultOf(int64_t vacancy) const { return vacant_results_[vacancy]; }
  // Every scratch slice that is not empty.
  const std::vector<Slice*>& slices() const { return slices_; }

 private:
  void NoteVacancies(const Step& step, const std::vector<KernelSource>& kernels) {
    const std::optional<std::vector<Slice>> outputs = OutputsOf(step, kernels);
    if (!outputs) return;
    const std::vector<Slice> all = SlicesOf(step);
    for (const Slice& output : *outputs) {
      const auto is_same = [&](const Slice& x) {
        return x.space == output.space && x.index == output.index;
      };
      if (output.space != Slice::Space::kResult || output.offset != 0 ||
          std::ranges::count_if(all, is_same) > 1) {
        continue;
      }
      vacancies_.push_back({last_touch_[output.index] + 1, clock_, output.size});
      vacant_results_.push_back(output.index);
    }
  }

  void Walk(Step& step) {
    const auto walk = [this](Steps& steps) {
      for (Step& inner : steps) Walk(inner);
    };
    auto* loop = std::get_if<WhileStep>(&step.action);
    const int64_t start = ++clock_;
    const size_t first_inside = slices_.size();
    if (loop != nullptr) walk(loop->condition);
    ForEachSlice(step, [this](Slice& slice) { Touch(slice); });
    if (auto* conditional = std::get_if<ConditionalStep>(&step.action)) {
      std::ranges::for_each(conditional->branches, walk);
    }
    if (loop == nullptr) return;
    walk(loop->body);
    // What was there before the loop is needed again in the next iteration.
    for (size_t i = first_inside; i < slices_.size(); ++i) {
      Extent& buffer = buffers_[slices_[i]->index];
      if (buffer.first < start) buffer.last = clock_;
    }
  }

  void Touch(Slice& slice) {
    if (slice.space == Slice::Space::kResult) touched_results_.push_back(slice.index);
    if (slice.space != Slice::Space::kScratch) return;
    if (slice.size == 0) {
      slice = {};
      return;
    }
    Extent& buffer = buffers_[slice.index];
    if (buffer.first < 0) buffer = {clock_, clock_, RoundUp(sizes_[slice.index], kBufferAlignment)};
    buffer.last = clock_;
    slices_.push_back(&slice);
  }

  const std::vector<int64_t>& sizes_;
  std::vector<Extent> buffers_;
  std::vector<Slice*> slices_;
  int64_t clock_ = 0;

  std::vector<Extent> vacancies_;
  std::vector<int32_t> vacant_results_;
  std::vector<int32_t> touched_results_;  // By the current outermost step.
  absl::flat_hash_map<int32_t, int64_t> last_touch_;
};

}  // namespace

absl::StatusOr<int64_t> PlaceInArena(Steps& steps, const std::vector<int64_t>& sizes,
                                     const std::vector<KernelSource>& kernels) {
  const Lifetimes lifetimes(steps, sizes, kernels);
  const Packing packing = Pack(lifetimes.buffers(), lifetimes.vacancies());
  if (packing.arena_bytes > kMaxArenaBytes) {
    return absl::ResourceExhaustedError("the program needs over 2^61 bytes of scratch memory");
  }
  for (Slice* slice : lifetimes.slices()) {
    const auto [offset, vacancy] = packing.places[slice->index];
    slice->offset += offset;
    slice->index = vacancy < 0 ? 0 : lifetimes.ResultOf(vacancy);
    if (vacancy >= 0) slice->space = Slice::Space::kResult;
  }
  return packing.arena_bytes;
}

}  // namespace tensord::compiler
