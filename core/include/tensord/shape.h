// The type of a value: an array's element type, sizes and layout, or a tuple of such.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "tensord/element_type.h"
#include "tensord/status.h"

namespace tensord {

using Dims = std::vector<int64_t>;

// The order of an array's dimensions in memory.
struct Layout {
  // A permutation of the dimensions, fastest-varying first. {1, 0} is a row-major matrix.
  Dims minor_to_major;

  static Layout RowMajor(int64_t rank);
  bool is_row_major() const;
  bool operator==(const Layout&) const = default;
};

class Shape {
 public:
  // The empty tuple.
  Shape() = default;
  // An array; row-major unless a layout is given. Constructors check nothing: see Validate.
  Shape(ElementType type, Dims dims);
  Shape(ElementType type, Dims dims, Layout layout);
  static Shape Tuple(std::vector<Shape> elements);
  // What orders side effects in HLO. It holds no data and is not a leaf.
  static Shape Token();

  bool is_array() const { return kind_ == Kind::kArray; }
  bool is_tuple() const { return kind_ == Kind::kTuple; }
  bool is_token() const { return kind_ == Kind::kToken; }

  // Of arrays.
  ElementType element_type() const { return type_; }
  const Dims& dims() const { return dims_; }
  int64_t dim(int64_t axis) const { return dims_[axis]; }
  int64_t rank() const { return static_cast<int64_t>(dims_.size()); }
  const Layout& layout() const { return layout_; }
  int64_t element_count() const;
  int64_t byte_size() const;
  // The distance, in elements, between neighbours along each dimension.
  Dims strides() const;

  // Of tuples.
  const std::vector<Shape>& elements() const { return elements_; }

  // The arrays inside, depth first. Arguments and results travel as these.
  std::vector<Shape> Leaves() const;

  // Fails for an unknown type, a negative size, a layout that is not a permutation, or sizes whose
  // product (zeros left out) exceeds 2^60 bytes.
  Status Validate() const;

  // "f32[2,3]", with "{0,1}" appended unless it is row-major; "(f32[], s32[4])".
  std::string ToString() const;

  // Compares layouts too.
  bool operator==(const Shape&) const = default;

 private:
  enum class Kind : uint8_t { kArray, kTuple, kToken };

  Kind kind_ = Kind::kTuple;
  ElementType type_ = ElementType::kPred;
  Dims dims_;
  Layout layout_;
  std::vector<Shape> elements_;
};

bool EqualIgnoringLayout(const Shape& a, const Shape& b);

}  // namespace tensord
