#include "core/plan/codec.h"

namespace tensord {
namespace {

enum class EncodedShape : uint8_t { kArray, kTuple, kToken };

}  // namespace

void Encoder::Write(const std::string& text) {
  Write(uint64_t{text.size()});
  bytes_ += text;
}

void Encoder::Write(const Shape& shape) {
  if (shape.is_array()) {
    Each(EncodedShape::kArray, shape.element_type(), shape.dims(), shape.layout().minor_to_major);
  } else if (shape.is_tuple()) {
    Each(EncodedShape::kTuple, shape.elements());
  } else {
    Write(EncodedShape::kToken);
  }
}

absl::Status Decoder::Finish() const {
  if (!ok_ || !rest_.empty()) return absl::DataLossError("encoded data is damaged");
  return absl::OkStatus();
}

void Decoder::Read(bool& value) {
  const auto byte = Next<uint8_t>();
  Require(byte <= 1);
  value = byte == 1;
}

void Decoder::Read(std::string& text) { text = Take(Next<uint64_t>()); }

void Decoder::Read(Shape& shape) {
  const auto kind = Next<EncodedShape>();
  if (kind == EncodedShape::kArray) {
    const auto type = Next<ElementType>();
    Dims dims = Next<Dims>();
    shape = Shape(type, std::move(dims), Layout{Next<Dims>()});
    Require(shape.Validate().ok());
  } else if (kind == EncodedShape::kTuple) {
    shape = Shape::Tuple(Next<std::vector<Shape>>());
  } else {
    Require(kind == EncodedShape::kToken);
    shape = Shape::Token();
  }
}

std::string_view Decoder::Take(uint64_t size) {
  Require(size <= rest_.size());
  if (!ok_) return {};
  const std::string_view taken = rest_.substr(0, size);
  rest_.remove_prefix(size);
  return taken;
}

}  // namespace tensord
