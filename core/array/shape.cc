#include "tensord/shape.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <numeric>
#include <utility>

namespace tensord {
namespace {

constexpr int64_t kMaxArrayBytes = int64_t{1} << 60;

bool IsLayoutOfRank(const Layout& layout, int64_t rank) {
  if (std::ssize(layout.minor_to_major) != rank) return false;
  if (layout.is_row_major()) return true;
  std::vector<bool> seen(rank);
  for (const int64_t axis : layout.minor_to_major) {
    if (axis < 0 || axis >= rank || seen[axis]) return false;
    seen[axis] = true;
  }
  return true;
}

void AppendLeaves(const Shape& shape, std::vector<Shape>& leaves) {
  if (shape.is_array()) leaves.push_back(shape);
  for (const Shape& element : shape.elements()) AppendLeaves(element, leaves);
}

void AppendShapeText(const Shape& shape, std::string& text) {
  if (shape.is_token()) {
    text += "token[]";
  } else if (shape.is_tuple()) {
    text += '(';
    for (const Shape& element : shape.elements()) {
      if (&element != shape.elements().data()) text += ", ";
      AppendShapeText(element, text);
    }
    text += ')';
  } else {
    text += Name(shape.element_type());
    absl::StrAppend(&text, "[", absl::StrJoin(shape.dims(), ","), "]");
    const Dims& order = shape.layout().minor_to_major;
    if (!shape.layout().is_row_major() || std::ssize(order) != shape.rank()) {
      absl::StrAppend(&text, "{", absl::StrJoin(order, ","), "}");
    }
  }
}

}  // namespace

Layout Layout::RowMajor(int64_t rank) {
  Layout layout{Dims(rank)};
  std::iota(layout.minor_to_major.rbegin(), layout.minor_to_major.rend(), 0);
  return layout;
}

bool Layout::is_row_major() const {
  int64_t expected = std::ssize(minor_to_major);
  for (const int64_t axis : minor_to_major) {
    if (axis != --expected) return false;
  }
  return true;
}

Shape::Shape(ElementType type, Dims dims)
    : kind_(Kind::kArray), type_(type), dims_(std::move(dims)), layout_(Layout::RowMajor(rank())) {}

Shape::Shape(ElementType type, Dims dims, Layout layout)
    : kind_(Kind::kArray), type_(type), dims_(std::move(dims)), layout_(std::move(layout)) {}

Shape Shape::Tuple(std::vector<Shape> elements) {
  Shape shape;
  shape.elements_ = std::move(elements);
  return shape;
}

Shape Shape::Token() {
  Shape shape;
  shape.kind_ = Kind::kToken;
  return shape;
}

int64_t Shape::element_count() const {
  int64_t count = 1;
  for (const int64_t size : dims_) count *= size;
  return count;
}

int64_t Shape::byte_size() const { return element_count() * ByteWidth(type_); }

Dims Shape::strides() const {
  Dims strides(dims_.size());
  int64_t stride = 1;
  for (const int64_t axis : layout_.minor_to_major) {
    strides[axis] = stride;
    stride *= dims_[axis];
  }
  return strides;
}

std::vector<Shape> Shape::Leaves() const {
  std::vector<Shape> leaves;
  AppendLeaves(*this, leaves);
  return leaves;
}

Status Shape::Validate() const {
  for (const Shape& element : elements_) {
    if (Status status = element.Validate(); !status.ok()) return status;
  }
  if (!is_array()) return {};
  const auto invalid = [&](const char* cause) {
    return Status(StatusCode::kInvalidArgument, absl::StrCat("shape ", ToString(), " ", cause));
  };
  int64_t bytes = ByteWidth(type_);
  if (bytes == 0) {
    return {StatusCode::kInvalidArgument,
            absl::StrCat("unknown element type number ", static_cast<int>(type_))};
  }
  for (const int64_t size : dims_) {
    if (size < 0) return invalid("has a negative size");
    if (size > kMaxArrayBytes / bytes) return invalid("is larger than 2^60 bytes");
    if (size > 0) bytes *= size;
  }
  if (!IsLayoutOfRank(layout_, rank())) {
    return invalid("has a layout that is not a permutation of its dimensions");
  }
  return {};
}

std::string Shape::ToString() const {
  std::string text;
  AppendShapeText(*this, text);
  return text;
}

bool EqualIgnoringLayout(const Shape& a, const Shape& b) {
  if (a.is_array() && b.is_array()) {
    return a.element_type() == b.element_type() && a.dims() == b.dims();
  }
  if (a.is_tuple() && b.is_tuple()) {
    return std::ranges::equal(a.elements(), b.elements(), EqualIgnoringLayout);
  }
  return a.is_token() && b.is_token();
}

}  // namespace tensord
