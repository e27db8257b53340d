#include "server/runtime/executable.h"

#include <utility>

#include "core/array/packing.h"

namespace tensord::server {

FlatSignature::FlatSignature(Signature signature)
    : whole(std::move(signature)), parameters(Shape::Tuple(whole.parameters).Leaves()) {
  for (const Shape& leaf : whole.result.Leaves()) {
    results.push_back({std::make_shared<Shape>(leaf), DeviceBytes(leaf)});
  }
  for (const Alias& alias : whole.aliases)
    results[alias.result].aliased_parameter = alias.parameter;
}

}  // namespace tensord::server
