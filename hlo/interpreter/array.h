// The interpreter's values, and ways to walk over their elements.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "hlo/ir/scalar.h"
#include "tensord/literal.h"
#include "tensord/strided_view.h"

namespace tensord::hlo::interpreter {

// A row-major array. Copies share their elements, which only the op that makes them may write.
class Array {
 public:
  explicit Array(Literal row_major);
  static absl::StatusOr<Array> Zeros(ElementType type, const Dims& dims);

  const Literal& literal() const { return *literal_; }
  ElementType type() const { return type_; }
  const Dims& dims() const { return literal_->shape().dims(); }
  int64_t rank() const { return literal_->shape().rank(); }
  int64_t size() const { return size_; }
  std::byte* data() const { return data_; }

  Scalar operator[](int64_t offset) const { return Scalar::Load(type_, data_, offset); }
  // Converts the value to the array's type.
  void Set(int64_t offset, const Scalar& value) const {
    value.ConvertTo(type_).Store(data_, offset);
  }
  void Set(int64_t offset, std::complex<double> value) const {
    Scalar::FromComplex(type_, value).Store(data_, offset);
  }
  void CopyFrom(const Array& other) const;

  StridedView view() const { return StridedView::Of(literal_->shape()); }
  // Along these axes, in this order, with all other indices zero.
  StridedView view(const Dims& axes) const;

 private:
  std::shared_ptr<const Literal> literal_;
  ElementType type_;
  int64_t size_;
  std::byte* data_;
};

// The leaves of one or more values.
using Arrays = std::vector<Array>;

// The offset of each of the view's elements, in row-major order.
Dims Offsets(const StridedView& view);
// In row-major order; `count` is the number of earlier calls.
void ForEachIndex(const Dims& dims,
                  absl::FunctionRef<void(const Dims& index, int64_t count)> visit);
// An integer used as an index. The largest u64 values become the largest s64.
int64_t IndexValue(const Scalar& index);

}  // namespace tensord::hlo::interpreter
