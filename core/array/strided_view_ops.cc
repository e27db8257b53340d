#include "tensord/strided_view_ops.h"

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <numeric>
#include <string>
#include <utility>

namespace tensord {
namespace {

// More than any program may have, and few enough to allocate without thought.
constexpr int64_t kMaxPaddedRank = 1024;

std::string SizesText(const Dims& dims) { return "[" + absl::StrJoin(dims, ",") + "]"; }

Status BadView(std::string cause) { return {StatusCode::kInvalidArgument, std::move(cause)}; }

int64_t RankOf(const StridedView& view) { return std::ssize(view.dims); }

Status CheckSizes(const Dims& dims) {
  constexpr int64_t kMaxElements = int64_t{1} << 60;
  int64_t count = 1;
  for (const int64_t size : dims) {
    if (size < 0) return BadView("the sizes " + SizesText(dims) + " include a negative one");
    if (__builtin_mul_overflow(count, std::max<int64_t>(size, 1), &count) || count > kMaxElements) {
      return BadView("the sizes " + SizesText(dims) + " give more than 2^60 elements");
    }
  }
  return {};
}

// Replaces a size of -1, and checks that the sizes give `count` elements.
Status SettleSizes(Dims& dims, int64_t count) {
  const auto open = std::ranges::find(dims, -1);
  const bool has_open = open != dims.end();
  if (has_open && std::count(open, dims.end(), -1) > 1) {
    return BadView("only one size may be -1, got " + SizesText(dims));
  }
  if (has_open) *open = 1;
  Status valid = CheckSizes(dims);
  const int64_t known =
      valid.ok() ? std::accumulate(dims.begin(), dims.end(), int64_t{1}, std::multiplies()) : 0;
  const bool fits = has_open ? known > 0 && count % known == 0 : known == count;
  if (has_open) *open = fits ? count / known : -1;
  if (!valid.ok() || fits) return valid;
  return BadView(absl::StrFormat("%d elements cannot have the sizes %s", count, SizesText(dims)));
}

// The range has been checked. Strides that are never followed stay as they are: they may be huge.
StridedView KeepRange(StridedView view, int64_t axis, int64_t start, int64_t count, int64_t step) {
  view.dims[axis] = count;
  if (view.element_count() == 0) return view;
  view.offset += start * view.strides[axis];
  if (count > 1) view.strides[axis] *= step;
  return view;
}

void EraseAxis(StridedView& view, int64_t axis) {
  view.dims.erase(view.dims.begin() + axis);
  view.strides.erase(view.strides.begin() + axis);
}

void InsertOnes(StridedView& view, int64_t axis, int64_t count) {
  view.dims.insert(view.dims.begin() + axis, count, 1);
  view.strides.insert(view.strides.begin() + axis, count, 1);
}

Result<StridedView> Widened(StridedView view, int64_t factor) {
  if (view.dims.back() % factor != 0) {
    return BadView(absl::StrFormat("the last size must be a multiple of %d, got %d", factor,
                                   view.dims.back()));
  }
  bool aligned = view.offset % factor == 0;
  for (int64_t axis = 0; axis + 1 < RankOf(view); ++axis) {
    aligned &= view.dims[axis] == 1 || view.strides[axis] % factor == 0;
  }
  if (!aligned && view.element_count() > 0) {
    return BadView(absl::StrFormat(
        "the offset and the outer strides must be multiples of %d, got offset %d and strides %s",
        factor, view.offset, SizesText(view.strides)));
  }
  view.dims.back() /= factor;
  view.offset /= factor;
  for (int64_t& stride : view.strides) stride /= factor;
  view.strides.back() = 1;
  return view;
}

Result<StridedView> Subdivided(StridedView view, int64_t factor) {
  const bool empty = view.element_count() == 0;
  bool overflow = __builtin_mul_overflow(view.dims.back(), factor, &view.dims.back());
  overflow |= !empty && __builtin_mul_overflow(view.offset, factor, &view.offset);
  for (int64_t axis = 0; axis + 1 < RankOf(view) && !empty; ++axis) {
    int64_t& stride = view.strides[axis];
    overflow |= view.dims[axis] > 1 && __builtin_mul_overflow(stride, factor, &stride);
  }
  if (overflow || !CheckSizes(view.dims).ok()) return BadView("it would have over 2^60 elements");
  view.strides.back() = 1;
  return view;
}

}  // namespace

Result<int64_t> NormalizedAxis(int64_t axis, int64_t rank) {
  if (axis >= -rank && axis < rank) return axis < 0 ? axis + rank : axis;
  return BadView(absl::StrFormat("axis %d is out of range for rank %d", axis, rank));
}

Result<Dims> NormalizedAxes(const Dims& axes, int64_t rank) {
  Dims normalized;
  normalized.reserve(axes.size());
  for (const int64_t given : axes) {
    const Result<int64_t> axis = NormalizedAxis(given, rank);
    if (!axis.ok()) return axis.status();
    if (std::ranges::count(normalized, *axis) > 0) {
      return BadView(absl::StrFormat("axis %d is repeated in %s", *axis, SizesText(axes)));
    }
    normalized.push_back(*axis);
  }
  return normalized;
}

Result<Dims> BroadcastDims(const Dims& a, const Dims& b) {
  const bool a_is_longer = a.size() >= b.size();
  const Dims& shorter = a_is_longer ? b : a;
  Dims dims = a_is_longer ? a : b;
  auto size = dims.end() - std::ssize(shorter);
  for (const int64_t other : shorter) {
    if (*size == 1) *size = other;
    if (other != 1 && other != *size) {
      return BadView("the sizes " + SizesText(a) + " and " + SizesText(b) + " do not broadcast");
    }
    ++size;
  }
  return dims;
}

Result<StridedView> ReshapedView(const StridedView& view, Dims dims) {
  const int64_t count = view.element_count();
  if (Status status = SettleSizes(dims, count); !status.ok()) return status;
  Dims strides(dims.size());
  // From the last axis on, new axes are cut from runs of old ones that step evenly.
  int64_t old_axis = RankOf(view);
  int64_t run = 1;
  int64_t stride = 1;
  for (int64_t axis = std::ssize(dims) - 1; axis >= 0 && count > 0; --axis) {
    while (run % dims[axis] != 0) {
      if (view.dims[--old_axis] == 1) continue;
      if (run == 1) stride = view.strides[old_axis];
      if (view.strides[old_axis] != stride * run) {
        return Status(
            StatusCode::kFailedPrecondition,
            absl::StrFormat("sizes %s with strides %s need a copy to become %s",
                            SizesText(view.dims), SizesText(view.strides), SizesText(dims)));
      }
      run *= view.dims[old_axis];
    }
    strides[axis] = stride;
    stride *= dims[axis];
    run /= dims[axis];
  }
  return StridedView{std::move(dims), std::move(strides), view.offset};
}

Result<StridedView> PermutedView(const StridedView& view, const Dims& order) {
  if (order.size() != view.dims.size()) {
    return BadView(absl::StrFormat("expected an order of %d axes, got %s", view.dims.size(),
                                   SizesText(order)));
  }
  const Result<Dims> axes = NormalizedAxes(order, RankOf(view));
  if (!axes.ok()) return axes.status();
  StridedView permuted = view;
  for (size_t i = 0; i < order.size(); ++i) {
    permuted.dims[i] = view.dims[(*axes)[i]];
    permuted.strides[i] = view.strides[(*axes)[i]];
  }
  return permuted;
}

Result<StridedView> GgmlPermutedView(const StridedView& view, const Dims& order) {
  const int64_t rank = std::max(std::ssize(order), RankOf(view));
  const Result<Dims> axes = NormalizedAxes(order, rank);
  if (!axes.ok()) return axes.status();
  if (std::ssize(order) < rank) return PermutedView(view, order);  // Which says what is wrong.
  Dims from_first(rank);
  for (int64_t i = 0; i < rank; ++i) from_first[rank - 1 - (*axes)[i]] = rank - 1 - i;
  StridedView padded = view;
  InsertOnes(padded, 0, rank - RankOf(view));
  return PermutedView(padded, from_first);
}

Result<StridedView> TransposedView(const StridedView& view, int64_t axis, int64_t other_axis) {
  const Result<int64_t> a = NormalizedAxis(axis, RankOf(view));
  const Result<int64_t> b = NormalizedAxis(other_axis, RankOf(view));
  if (!a.ok() || !b.ok()) return (a.ok() ? b : a).status();
  StridedView swapped = view;
  std::swap(swapped.dims[*a], swapped.dims[*b]);
  std::swap(swapped.strides[*a], swapped.strides[*b]);
  return swapped;
}

Result<StridedView> SlicedView(const StridedView& view, int64_t axis, const SliceRange& range) {
  const Result<int64_t> along = NormalizedAxis(axis, RankOf(view));
  if (!along.ok()) return along.status();
  if (range.step == 0) return BadView("the step must not be 0");
  const int64_t size = view.dims[*along];
  const bool forward = range.step > 0;
  const int64_t last = forward ? size : size - 1;
  bool valid = true;
  const auto bound = [&](std::optional<int64_t> given, int64_t otherwise) {
    if (!given) return otherwise;
    valid &= *given >= -size && *given <= last;
    return std::clamp(*given < 0 ? *given + size : *given, int64_t{0}, size);
  };
  const int64_t start = bound(range.start, forward ? 0 : size - 1);
  const int64_t stop = bound(range.stop, forward ? size : -1);
  if (!valid || (forward ? stop < start : stop > start)) {
    const auto text = [](std::optional<int64_t> x) { return x ? std::to_string(*x) : ""; };
    return BadView(absl::StrFormat("%s:%s:%d is not a range of axis %d, whose size is %d",
                                   text(range.start), text(range.stop), range.step, axis, size));
  }
  const int64_t count = start == stop ? 0 : (stop - start - (forward ? 1 : -1)) / range.step + 1;
  return KeepRange(view, *along, start, count, range.step);
}

Result<StridedView> NarrowedView(const StridedView& view, int64_t axis, int64_t start,
                                 int64_t length) {
  const Result<int64_t> along = NormalizedAxis(axis, RankOf(view));
  if (!along.ok()) return along.status();
  const int64_t size = view.dims[*along];
  const int64_t first = start < 0 ? start + size : start;
  if (first < 0 || length < 0 || length > size - first) {
    return BadView(absl::StrFormat("%d elements from %d do not fit axis %d, whose size is %d",
                                   length, start, axis, size));
  }
  return KeepRange(view, *along, first, length, 1);
}

Result<StridedView> IndexedView(const StridedView& view, int64_t axis, int64_t position) {
  const Result<int64_t> along = NormalizedAxis(axis, RankOf(view));
  if (!along.ok()) return along.status();
  const int64_t size = view.dims[*along];
  if (position < -size || position >= size) {
    return BadView(absl::StrFormat("position %d is out of range for axis %d, whose size is %d",
                                   position, axis, size));
  }
  StridedView indexed = KeepRange(view, *along, position < 0 ? position + size : position, 1, 1);
  EraseAxis(indexed, *along);
  return indexed;
}

Result<StridedView> FlippedView(const StridedView& view, const Dims& axes) {
  const Result<Dims> normalized = NormalizedAxes(axes, RankOf(view));
  if (!normalized.ok()) return normalized.status();
  StridedView flipped = view;
  for (const int64_t axis : *normalized) {
    flipped = KeepRange(std::move(flipped), axis, view.dims[axis] - 1, view.dims[axis], -1);
  }
  return flipped;
}

Result<StridedView> SqueezedView(const StridedView& view, const Dims& axes) {
  Result<Dims> normalized = NormalizedAxes(axes, RankOf(view));
  if (!normalized.ok()) return normalized.status();
  std::ranges::sort(*normalized, std::greater());
  StridedView squeezed = view;
  for (const int64_t axis : *normalized) {
    if (view.dims[axis] != 1) {
      return BadView(absl::StrFormat("axis %d must have size 1, got %d", axis, view.dims[axis]));
    }
    EraseAxis(squeezed, axis);
  }
  return squeezed;
}

Result<StridedView> UnsqueezedView(const StridedView& view, int64_t axis) {
  const Result<int64_t> added = NormalizedAxis(axis, RankOf(view) + 1);
  if (!added.ok()) return added.status();
  StridedView longer = view;
  InsertOnes(longer, *added, 1);
  return longer;
}

Result<StridedView> RankPaddedView(const StridedView& view, int64_t rank, Side side) {
  if (rank < RankOf(view) || rank > kMaxPaddedRank) {
    return BadView(absl::StrFormat("the rank must be from %d to %d, got %d", RankOf(view),
                                   kMaxPaddedRank, rank));
  }
  StridedView padded = view;
  InsertOnes(padded, side == Side::kFront ? 0 : RankOf(view), rank - RankOf(view));
  return padded;
}

Result<StridedView> BroadcastView(const StridedView& view, const Dims& dims) {
  if (Status status = CheckSizes(dims); !status.ok()) return status;
  const int64_t added = std::ssize(dims) - RankOf(view);
  StridedView repeated{dims, Dims(dims.size()), view.offset};
  for (int64_t axis = 0; axis < RankOf(view); ++axis) {
    if (added < 0 || (view.dims[axis] != 1 && view.dims[axis] != dims[added + axis])) {
      return BadView("the sizes " + SizesText(view.dims) + " do not broadcast to " +
                     SizesText(dims));
    }
    if (view.dims[axis] == dims[added + axis]) repeated.strides[added + axis] = view.strides[axis];
  }
  return repeated;
}

Result<StridedView> AssignedView(const StridedView& view, const Dims& dims) {
  StridedView source = view;
  while (source.dims.size() > dims.size() && source.dims[0] == 1) EraseAxis(source, 0);
  return BroadcastView(source, dims);
}

Result<StridedView> ReinterpretedView(const StridedView& view, int from_bytes, int to_bytes) {
  const auto [narrow, wide] = std::minmax(from_bytes, to_bytes);
  if (narrow <= 0 || wide % narrow != 0) {
    return BadView(absl::StrFormat("one width must divide the other, got %d and %d bytes",
                                   from_bytes, to_bytes));
  }
  if (narrow == wide) return view;
  if (view.dims.empty()) return BadView("rank 0 has no axis that could shrink or grow");
  if (view.strides.back() != 1 && view.dims.back() > 1 && view.element_count() > 0) {
    return BadView(absl::StrFormat("the last axis must be contiguous, but its stride is %d",
                                   view.strides.back()));
  }
  return to_bytes == wide ? Widened(view, wide / narrow) : Subdivided(view, wide / narrow);
}

}  // namespace tensord
