#include "backends/gpu/library_pieces.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "backends/gpu/launches.h"
#include "backends/runtime/arithmetic.h"
#include "core/plan/step_slices.h"

namespace tensord::backends {
namespace {

using Axis = LibraryPieces::Axis;

// Longer than a part, since the GPU idles a little at the end of every call.
constexpr double kPieceNanoseconds = 2 * kPartNanoseconds;
// Libraries work in tiles of up to this many rows and columns.
constexpr int64_t kTileSize = 256;

struct Cut {
  Axis axis;
  int64_t size;
  int64_t granule;  // Pieces start at multiples of this.

  int64_t most_pieces() const { return DivideRoundingUp(size, granule); }
};

// Those that cost the least come first.
std::vector<Cut> CutsOf(const Step& step) {
  if (const auto* s = std::get_if<GemmStep>(&step.action)) {
    return {{Axis::kBatch, s->batch.empty() ? 1 : s->batch.front(), 1},
            {Axis::kRows, s->m, kTileSize},
            {Axis::kColumns, s->n, kTileSize}};
  }
  if (const auto* s = std::get_if<ConvolutionStep>(&step.action)) {
    return {{Axis::kBatch, s->writes == ConvolutionStep::Writes::kFilter ? 1 : s->batch, 1}};
  }
  const auto& s = std::get<AttentionStep>(step.action);
  // A causal mask counts from the first query.
  return {{Axis::kBatch, s.batch, 1},
          {Axis::kHeads, s.heads, s.heads_per_key},
          {Axis::kRows, s.causal ? 1 : s.queries, kTileSize}};
}

void Skip(Slice& slice, int64_t elements, ElementType type) {
  slice.offset += elements * ByteWidth(type);
  slice.size -= elements * ByteWidth(type);
}

// Each of these narrows the step to `size` indices of the axis, from `first` on.
void Narrow(GemmStep& step, Axis axis, int64_t first, int64_t size) {
  const size_t rank = step.batch.size();
  const size_t index = axis == Axis::kBatch ? 0 : rank + (axis == Axis::kColumns ? 1 : 0);
  (axis == Axis::kBatch ? step.batch.front() : axis == Axis::kRows ? step.m : step.n) = size;
  if (axis != Axis::kColumns) Skip(step.a.slice, first * step.a.strides[index], step.input_type);
  if (axis != Axis::kRows) Skip(step.b.slice, first * step.b.strides[index], step.input_type);
  Skip(step.out.slice, first * step.out.strides[index], step.output_type);
  if (step.addend) Skip(*step.addend, first * step.out.strides[index], step.output_type);
  if (step.bias && axis == Axis::kColumns) Skip(*step.bias, first, step.output_type);
  if (step.a_scale && step.scales_are_vectors && axis != Axis::kBatch) {
    Skip(axis == Axis::kRows ? *step.a_scale : *step.b_scale, first, ElementType::kF32);
  }
}

void Narrow(ConvolutionStep& step, int64_t first, int64_t size) {
  const auto narrow = [&](Slice& images) {
    const int64_t image_bytes = images.size / step.batch;
    images.offset += first * image_bytes;
    images.size = size * image_bytes;
  };
  narrow(step.input);
  narrow(step.out);
  if (step.addend) narrow(*step.addend);
  step.batch = size;
}

void Narrow(AttentionStep& step, Axis axis, int64_t first, int64_t size) {
  const size_t index = axis == Axis::kBatch ? 0 : axis == Axis::kHeads ? 1 : 2;
  (axis == Axis::kBatch ? step.batch : axis == Axis::kHeads ? step.heads : step.queries) = size;
  for (StridedSlice* array : {&step.query, &step.out}) {
    Skip(array->slice, first * array->strides[index], step.type);
  }
  if (axis == Axis::kRows) return;
  const int64_t first_of_keys = axis == Axis::kHeads ? first / step.heads_per_key : first;
  for (StridedSlice* array : {&step.key, &step.value}) {
    Skip(array->slice, first_of_keys * array->strides[index], step.type);
  }
}

}  // namespace

LibraryPieces::LibraryPieces(const Step& step, double nanoseconds)
    : step_(step), nanoseconds_(nanoseconds) {
  const double wanted = std::floor(nanoseconds_ / kPieceNanoseconds);
  if (wanted < 2) return;
  // The first axis that is long enough, or else the longest.
  const auto pieces_of = [&](const Cut& cut) {
    return static_cast<int64_t>(std::min(wanted, static_cast<double>(cut.most_pieces())));
  };
  const Cut cut = std::ranges::max(CutsOf(step), {}, pieces_of);
  axis_ = cut.axis;
  axis_size_ = cut.size;
  piece_size_ = DivideRoundingUp(cut.most_pieces(), pieces_of(cut)) * cut.granule;
  count_ = DivideRoundingUp(axis_size_, piece_size_);
  nanoseconds_ /= static_cast<double>(count_);
}

Step LibraryPieces::At(int64_t piece) const {
  Step step = {.action = step_.action};
  if (count_ == 1) return step;
  const int64_t first = piece * piece_size_;
  const int64_t size = std::min(piece_size_, axis_size_ - first);
  if (auto* product = std::get_if<GemmStep>(&step.action)) {
    Narrow(*product, axis_, first, size);
  } else if (auto* convolution = std::get_if<ConvolutionStep>(&step.action)) {
    Narrow(*convolution, first, size);
  } else {
    Narrow(std::get<AttentionStep>(step.action), axis_, first, size);
  }
  return step;
}

// A slice advances by the same bytes from each piece to the next, so two pieces show it all.
Step LibraryPieces::WithCommonAlignment(Step piece) const {
  if (count_ == 1) return piece;
  const std::vector<Slice> first = SlicesOf(At(0));
  const std::vector<Slice> second = SlicesOf(At(1));
  size_t i = 0;
  ForEachSlice(piece, [&](Slice& slice) {
    slice.offset = std::gcd(first[i].offset, second[i].offset);
    ++i;
  });
  return piece;
}

}  // namespace tensord::backends
