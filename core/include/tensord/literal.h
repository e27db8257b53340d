// An array in the host's memory.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "tensord/shape.h"
#include "tensord/status.h"

namespace tensord {

// Dense, in its shape's layout, and 64-byte aligned. Copies share their bytes until one is written.
class Literal {
 public:
  // An empty f32[0].
  Literal();

  // These fail if the shape is not a valid array, the sizes disagree, or memory runs out.
  static Result<Literal> Zeros(Shape shape);
  static Result<Literal> Uninitialized(Shape shape);
  static Result<Literal> FromBytes(Shape shape, std::span<const std::byte> bytes);
  template <typename T>
  static Result<Literal> FromValues(Dims dims, const std::vector<T>& values) {
    return FromBytes(Shape(kElementTypeOf<T>, std::move(dims)), std::as_bytes(std::span(values)));
  }

  const Shape& shape() const { return shape_; }
  std::span<const std::byte> bytes() const;
  std::span<std::byte> mutable_bytes();

  // The elements in memory order. Fails if T is not the element type.
  template <typename T>
  Result<std::span<const T>> values() const {
    if (Status status = CheckType(kElementTypeOf<T>); !status.ok()) return status;
    return std::span(reinterpret_cast<const T*>(bytes().data()), bytes().size() / sizeof(T));
  }

  // The same values in another memory order.
  Result<Literal> WithLayout(const Layout& layout) const;

  // The same shape, layout and bytes.
  bool operator==(const Literal& other) const;

 private:
  Status CheckType(ElementType type) const;

  Shape shape_;
  std::shared_ptr<std::byte> data_;
};

}  // namespace tensord
