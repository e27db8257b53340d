#include "client/cli/array_output.h"

#include <absl/strings/str_cat.h>

#include <cmath>

#include "client/cli/transfers.h"
#include "core/base/status_macros.h"
#include "hlo/ir/scalar.h"
#include "proto/wire/protocol.h"
#include "tensord/print.h"

namespace tensord::cli {
namespace {

// JSON has no numbers for these three.
Json FloatJson(double value) {
  if (std::isnan(value)) return "nan";
  if (std::isinf(value)) return value < 0 ? "-inf" : "inf";
  return value;
}

Json ElementJson(const hlo::Scalar& element) {
  const ElementType type = element.type();
  if (IsComplex(type)) {
    return Json::array({FloatJson(element.real()), FloatJson(element.complex().imag())});
  }
  if (IsFloat(type)) return FloatJson(element.real());
  if (IsSignedInteger(type)) return element.integer();
  return type == ElementType::kPred ? Json(element.bits() != 0) : Json(element.bits());
}

// Nested lists of a row-major literal's elements, from the one at `next` on.
Json ValuesJson(const Literal& literal, int64_t axis, int64_t& next) {
  const Shape& shape = literal.shape();
  if (axis == shape.rank()) {
    return ElementJson(hlo::Scalar::Load(shape.element_type(), literal.bytes().data(), next++));
  }
  Json list = Json::array();
  if (shape.element_count() == 0) return list;
  for (int64_t i = 0; i < shape.dim(axis); ++i) list.push_back(ValuesJson(literal, axis + 1, next));
  return list;
}

}  // namespace

Json ShapeJson(const Shape& shape) {
  return {{"element_type", Name(shape.element_type())},
          {"shape", shape.dims()},
          {"bytes", shape.byte_size()}};
}

absl::Status PrintValues(const std::vector<std::string>& keys, const std::vector<Tensor>& tensors,
                         bool json, const CallOptions& call) {
  TD_ASSIGN_OR_RETURN(const std::vector<Literal> literals, DownloadAll(tensors, call));
  Json list = Json::array();
  std::string text;
  for (size_t i = 0; i < literals.size(); ++i) {
    const Literal& literal = literals[i];
    if (json) {
      Json item = {{"key", keys[i]}};
      item.update(ShapeJson(literal.shape()));
      int64_t next = 0;
      item["values"] = ValuesJson(literal, 0, next);
      list.push_back(std::move(item));
    } else {
      absl::StrAppend(&text, i > 0 ? "\n" : "", wire::Printable(keys[i]), ": ",
                      literal.shape().ToString(), "\n", ToString(literal), "\n");
    }
  }
  return Print(json ? JsonText(list, /*indent=*/-1) : text);
}

absl::Status PrintPublished(const std::vector<PublishedTensor>& tensors, bool json) {
  Json list = Json::array();
  Table rows = {{"NAME", "KEY", "SHAPE", "SIZE", "DEVICE"}};
  for (const auto& [name, key, shape, device] : tensors) {
    list.push_back({{"name", name}, {"key", key}, {"device", device}});
    list.back().update(ShapeJson(shape));
    rows.push_back({name, key, shape.ToString(), SizeText(shape.byte_size()), device});
  }
  return Print(json ? JsonText(list) : TableText(rows));
}

absl::Status PrintPublished(const std::string& name, const NamedTensors& tensors, bool json) {
  std::vector<PublishedTensor> listed;
  for (const auto& [key, tensor] : tensors) {
    listed.push_back({name, key, tensor.shape(), tensor.device()});
  }
  return PrintPublished(listed, json);
}

}  // namespace tensord::cli
