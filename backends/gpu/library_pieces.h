#pragma once

#include <cstdint>

#include "core/plan/plan.h"

namespace tensord::backends {

// A GPU cannot stop within a library's call, so a long step runs as several calls. Each piece is a
// step of the same kind, with a range of one axis along which the results are independent: the
// batch, a product's rows or columns, or attention's heads or queries. A short step is one piece,
// and so is the gradient of a filter, which has no such axis.
class LibraryPieces {
 public:
  // `step` is a product, a convolution or attention, and must outlive this. `nanoseconds` is a
  // rough time for all of it.
  LibraryPieces(const Step& step, double nanoseconds);

  int64_t count() const { return count_; }
  // A rough time for one piece.
  double nanoseconds() const { return nanoseconds_; }
  Step At(int64_t piece) const;

  // Steps to build the library's plans from: one for the last piece, and one for all others. Their
  // slices promise only the alignment that every piece has.
  Step ModelOfFirst() const { return WithCommonAlignment(At(0)); }
  Step ModelOfLast() const { return WithCommonAlignment(At(count_ - 1)); }

  enum class Axis : uint8_t { kBatch, kRows, kColumns, kHeads };

 private:
  Step WithCommonAlignment(Step piece) const;

  const Step& step_;
  Axis axis_ = Axis::kBatch;
  int64_t axis_size_ = 0;
  int64_t piece_size_ = 0;  // Along the axis. The last piece may be smaller.
  int64_t count_ = 1;
  double nanoseconds_ = 0;
};

}  // namespace tensord::backends
