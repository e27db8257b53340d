#include "hlo/interpreter/array.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "core/base/status_macros.h"
#include "hlo/verify/shape_inference.h"

namespace tensord::hlo::interpreter {

Array::Array(Literal row_major)
    : literal_(std::make_shared<const Literal>(std::move(row_major))),
      type_(literal_->shape().element_type()),
      size_(literal_->shape().element_count()),
      data_(const_cast<std::byte*>(literal_->bytes().data())) {}

absl::StatusOr<Array> Array::Zeros(ElementType type, const Dims& dims) {
  TD_ASSIGN_OR_RETURN(Literal literal, Literal::Zeros(Shape(type, dims)));
  return Array(std::move(literal));
}

void Array::CopyFrom(const Array& other) const {
  std::copy_n(other.data_, literal_->shape().byte_size(), data_);
}

StridedView Array::view(const Dims& axes) const {
  return {Pick(dims(), axes), Pick(literal_->shape().strides(), axes)};
}

Dims Offsets(const StridedView& view) {
  Dims offsets(view.element_count(), view.offset);
  if (offsets.empty()) return offsets;
  int64_t* const out = offsets.data();
  int64_t done = 1;
  for (int64_t axis = std::ssize(view.dims) - 1; axis >= 0; --axis) {
    const int64_t stride = view.strides[axis];
    const int64_t total = done * view.dims[axis];
    for (int64_t i = done; i < total; ++i) out[i] = out[i - done] + stride;
    done = total;
  }
  return offsets;
}

void ForEachIndex(const Dims& dims, absl::FunctionRef<void(const Dims&, int64_t)> visit) {
  if (std::ranges::count(dims, 0) > 0) return;
  Dims index(dims.size());
  for (int64_t count = 0, axis = 0; axis >= 0; ++count) {
    visit(index, count);
    for (axis = std::ssize(dims) - 1; axis >= 0 && ++index[axis] == dims[axis]; --axis)
      index[axis] = 0;
  }
}

int64_t IndexValue(const Scalar& index) {
  const bool wrapped = index.type() == ElementType::kU64 && index.integer() < 0;
  return wrapped ? std::numeric_limits<int64_t>::max() : index.integer();
}

}  // namespace tensord::hlo::interpreter
