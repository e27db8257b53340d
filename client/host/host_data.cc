#include "tensord/host_data.h"

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include <algorithm>

#include "core/array/float_format.h"
#include "hlo/ir/scalar.h"

namespace tensord {

uint16_t detail::EncodeHalf(ElementType type, double value) { return EncodeFloat(type, value); }

float detail::DecodeHalf(ElementType type, uint16_t bits) {
  return static_cast<float>(DecodeFloat(type, bits));
}

Result<Literal> Convert(const Literal& literal, ElementType type) {
  const Shape& shape = literal.shape();
  const ElementType from = shape.element_type();
  // A pred is still rewritten, since only the bytes 0 and 1 may be read as bool.
  if (type == from && type != ElementType::kPred) return literal;
  Result<Literal> result = Literal::Uninitialized(Shape(type, shape.dims(), shape.layout()));
  if (!result.ok()) return result;
  if (from == ElementType::kF64 && type == ElementType::kF32) {  // By far the commonest.
    std::ranges::copy(*literal.values<double>(), MutableValues<float>(*result)->begin());
    return result;
  }
  const std::byte* source = literal.bytes().data();
  std::byte* target = result->mutable_bytes().data();
  for (int64_t i = 0, count = shape.element_count(); i < count; ++i) {
    hlo::Scalar::Load(from, source, i).ConvertTo(type).Store(target, i);
  }
  return result;
}

Result<Literal> ToLiteral(const HostArray& array) {
  const Shape& shape = array.shape;
  if (!array.view || !shape.is_array()) return Literal::FromBytes(shape, array.bytes);
  if (array.view->dims != shape.dims()) {
    return Status(StatusCode::kInvalidArgument,
                  absl::StrFormat("%s cannot have a view of sizes [%s]", shape.ToString(),
                                  absl::StrJoin(array.view->dims, ",")));
  }
  Result<Literal> literal = Literal::Uninitialized(Shape(shape.element_type(), shape.dims()));
  if (!literal.ok()) return literal;
  const int width = ByteWidth(shape.element_type());
  if (Status valid = array.view->Validate(std::ssize(array.bytes) / width); !valid.ok()) {
    return valid;
  }
  GatherElements(*array.view, width, array.bytes.data(), 0, shape.element_count(),
                 literal->mutable_bytes().data());
  return literal;
}

}  // namespace tensord
