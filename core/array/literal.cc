#include "tensord/literal.h"

#include <absl/strings/str_format.h>

#include <algorithm>
#include <cstring>
#include <new>
#include <string>
#include <utility>

#include "tensord/strided_view.h"

namespace tensord {
namespace {

constexpr std::align_val_t kLiteralAlignment{64};

std::shared_ptr<std::byte> OwnBytes(void* bytes) {
  return {static_cast<std::byte*>(bytes),
          [](std::byte* owned) { ::operator delete(owned, kLiteralAlignment); }};
}

Status CheckArrayShape(const Shape& shape) {
  if (shape.is_array()) return shape.Validate();
  return {StatusCode::kInvalidArgument, "a literal is an array, not " + shape.ToString()};
}

}  // namespace

Literal::Literal() : shape_(ElementType::kF32, {0}) {}

Result<Literal> Literal::Uninitialized(Shape shape) {
  if (Status status = CheckArrayShape(shape); !status.ok()) return status;
  void* bytes = ::operator new(shape.byte_size(), kLiteralAlignment, std::nothrow);
  if (bytes == nullptr) {
    return Status(StatusCode::kResourceExhausted,
                  absl::StrFormat("the host has no memory for the %d bytes of %s",
                                  shape.byte_size(), shape.ToString()));
  }
  Literal literal;
  literal.data_ = OwnBytes(bytes);
  literal.shape_ = std::move(shape);
  return literal;
}

Result<Literal> Literal::Zeros(Shape shape) {
  Result<Literal> literal = Uninitialized(std::move(shape));
  if (literal.ok()) std::memset(literal->data_.get(), 0, literal->shape_.byte_size());
  return literal;
}

Result<Literal> Literal::FromBytes(Shape shape, std::span<const std::byte> bytes) {
  if (Status status = CheckArrayShape(shape); !status.ok()) return status;
  if (std::ssize(bytes) != shape.byte_size()) {
    return Status(StatusCode::kInvalidArgument,
                  absl::StrFormat("%s takes %d bytes, got %d", shape.ToString(), shape.byte_size(),
                                  bytes.size()));
  }
  Result<Literal> literal = Uninitialized(std::move(shape));
  if (literal.ok()) std::copy(bytes.begin(), bytes.end(), literal->data_.get());
  return literal;
}

std::span<const std::byte> Literal::bytes() const {
  if (data_ == nullptr) return {};
  return {data_.get(), static_cast<size_t>(shape_.byte_size())};
}

std::span<std::byte> Literal::mutable_bytes() {
  const std::span<const std::byte> old = bytes();
  if (data_.use_count() > 1) {
    std::shared_ptr<std::byte> copy = OwnBytes(::operator new(old.size(), kLiteralAlignment));
    std::copy(old.begin(), old.end(), copy.get());
    data_ = std::move(copy);
  }
  return {data_.get(), old.size()};
}

Result<Literal> Literal::WithLayout(const Layout& layout) const {
  if (layout == shape_.layout()) return *this;
  Result<Literal> result = Uninitialized(Shape(shape_.element_type(), shape_.dims(), layout));
  if (!result.ok()) return result;
  const Dims strides = shape_.strides();
  StridedView in_new_order;
  for (auto axis = layout.minor_to_major.rbegin(); axis != layout.minor_to_major.rend(); ++axis) {
    in_new_order.dims.push_back(shape_.dim(*axis));
    in_new_order.strides.push_back(strides[*axis]);
  }
  GatherElements(in_new_order, ByteWidth(shape_.element_type()), data_.get(), 0,
                 shape_.element_count(), result->data_.get());
  return result;
}

bool Literal::operator==(const Literal& other) const {
  const std::span<const std::byte> mine = bytes();
  const std::span<const std::byte> theirs = other.bytes();
  return shape_ == other.shape_ && mine.size() == theirs.size() &&
         (mine.empty() || std::memcmp(mine.data(), theirs.data(), mine.size()) == 0);
}

Status Literal::CheckType(ElementType type) const {
  if (type == shape_.element_type()) return {};
  return {
      StatusCode::kInvalidArgument,
      absl::StrFormat("cannot read %s as %s values", shape_.ToString(), std::string(Name(type)))};
}

}  // namespace tensord
