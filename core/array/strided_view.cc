#include "tensord/strided_view.h"

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <vector>

namespace tensord {
namespace {

// One loop of a copy. Steps are in bytes.
struct CopyAxis {
  int64_t size = 1;
  int64_t source_step = 0;
  int64_t target_step = 0;
};

// Drops axes of size 1 and merges neighbours that step evenly. The result is never empty.
std::vector<CopyAxis> MergedAxes(const StridedView& view, int element_bytes) {
  std::vector<CopyAxis> axes;
  for (size_t i = 0; i < view.dims.size(); ++i) {
    if (view.dims[i] == 1) continue;
    const CopyAxis axis{view.dims[i], view.strides[i] * element_bytes};
    if (!axes.empty() && axes.back().source_step == axis.size * axis.source_step) {
      axes.back() = {axes.back().size * axis.size, axis.source_step};
    } else {
      axes.push_back(axis);
    }
  }
  if (axes.empty()) axes.push_back({1, element_bytes});
  int64_t step = element_bytes;
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    axis->target_step = step;
    step *= axis->size;
  }
  return axes;
}

// Copies rows x columns pieces in tiles, so that a transposition uses each cache line it touches.
// kBytes is the size of a piece, or 0 if only columns.target_step tells it.
template <int kBytes>
void CopyTiles(CopyAxis rows, CopyAxis columns, const std::byte* source, std::byte* target) {
  constexpr int64_t kTile = 32;
  const int64_t bytes = kBytes != 0 ? kBytes : columns.target_step;
  for (int64_t top = 0; top < rows.size; top += kTile) {
    const int64_t bottom = std::min(top + kTile, rows.size);
    for (int64_t left = 0; left < columns.size; left += kTile) {
      const int64_t right = std::min(left + kTile, columns.size);
      for (int64_t row = top; row < bottom; ++row) {
        const std::byte* from = source + row * rows.source_step;
        std::byte* to = target + row * rows.target_step;
        for (int64_t column = left; column < right; ++column) {
          std::memcpy(to + column * bytes, from + column * columns.source_step, bytes);
        }
      }
    }
  }
}

auto TileCopier(int64_t piece_bytes) {
  switch (piece_bytes) {
    case 1:
      return CopyTiles<1>;
    case 2:
      return CopyTiles<2>;
    case 4:
      return CopyTiles<4>;
    case 8:
      return CopyTiles<8>;
    case 16:
      return CopyTiles<16>;
    default:
      return CopyTiles<0>;
  }
}

CopyAxis TakeAxis(std::vector<CopyAxis>& axes, std::vector<CopyAxis>::iterator axis) {
  const CopyAxis taken = *axis;
  axes.erase(axis);
  return taken;
}

void CopyBox(std::vector<CopyAxis> axes, const std::byte* source, std::byte* target) {
  // A contiguous run is one large piece.
  if (const CopyAxis run = axes.back(); run.source_step == run.target_step) {
    axes.pop_back();
    if (axes.empty()) axes.push_back({1, 0, run.size * run.target_step});
  }
  const CopyAxis columns = TakeAxis(axes, axes.end() - 1);
  const auto densest = std::ranges::min_element(
      axes, {}, [](const CopyAxis& axis) { return std::abs(axis.source_step); });
  const CopyAxis rows = densest == axes.end() ? CopyAxis{} : TakeAxis(axes, densest);
  const auto copy = TileCopier(columns.target_step);

  Dims index(axes.size());
  for (int64_t moved = 0; moved >= 0;) {
    copy(rows, columns, source, target);
    for (moved = std::ssize(axes) - 1; moved >= 0; --moved) {
      const CopyAxis& axis = axes[moved];
      const int64_t distance = index[moved] + 1 < axis.size ? 1 : -index[moved];
      index[moved] += distance;
      source += distance * axis.source_step;
      target += distance * axis.target_step;
      if (distance == 1) break;
    }
  }
}

}  // namespace

StridedView StridedView::Of(const Shape& shape) { return {shape.dims(), shape.strides()}; }

int64_t StridedView::element_count() const {
  int64_t count = 1;
  for (const int64_t size : dims) count *= size;
  return count;
}

bool StridedView::is_contiguous() const {
  if (element_count() == 0) return true;
  int64_t expected = 1;
  for (int64_t axis = std::ssize(dims) - 1; axis >= 0; --axis) {
    if (dims[axis] != 1 && strides[axis] != expected) return false;
    expected *= dims[axis];
  }
  return true;
}

Status StridedView::Validate(int64_t capacity) const {
  const auto invalid = [&](const std::string& cause) {
    return Status(
        StatusCode::kInvalidArgument,
        absl::StrFormat("the view with sizes [%s], strides [%s] and offset %d %s",
                        absl::StrJoin(dims, ","), absl::StrJoin(strides, ","), offset, cause));
  };
  if (dims.size() != strides.size()) return invalid("needs one stride for each size");
  if (!Shape(ElementType::kU8, dims).Validate().ok()) {
    return invalid("has a negative size or more than 2^60 elements");
  }
  if (element_count() == 0) return {};
  int64_t lowest = offset;
  int64_t highest = offset;
  bool overflow = false;
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    int64_t reach = 0;
    overflow |= __builtin_mul_overflow(dims[axis] - 1, strides[axis], &reach);
    int64_t& end = reach < 0 ? lowest : highest;
    overflow |= __builtin_add_overflow(end, reach, &end);
  }
  if (overflow || lowest < 0 || highest >= capacity) {
    return invalid(absl::StrFormat("reaches outside its %d elements of memory", capacity));
  }
  return {};
}

void GatherElements(const StridedView& view, int element_bytes, const std::byte* base,
                    int64_t first, int64_t count, std::byte* out) {
  if (count == 0) return;
  const std::vector<CopyAxis> axes = MergedAxes(view, element_bytes);
  // The range is a union of at most 2 * rank boxes. Each turn copies the largest that begins here.
  while (count > 0) {
    const std::byte* source = base + view.offset * element_bytes;
    for (auto axis = axes.begin();; ++axis) {
      const int64_t slab = axis->target_step / element_bytes;
      const int64_t index = first / slab % axis->size;
      source += index * axis->source_step;
      if (first % slab != 0 || count < slab) continue;
      std::vector<CopyAxis> box(axis, axes.end());
      box.front().size = std::min(axis->size - index, count / slab);
      const int64_t copied = box.front().size * slab;
      CopyBox(std::move(box), source, out);
      first += copied;
      count -= copied;
      out += copied * element_bytes;
      break;
    }
  }
}

}  // namespace tensord
