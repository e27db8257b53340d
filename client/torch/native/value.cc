#include "client/torch/native/value.h"

#include <ATen/ATen.h>
#include <c10/util/strides.h>

#include <mutex>
#include <unordered_map>

namespace tensord::pytorch {
namespace {

constexpr std::pair<at::ScalarType, ElementType> kTypes[] = {
    {at::kBool, ElementType::kPred},
    {at::kChar, ElementType::kS8},
    {at::kShort, ElementType::kS16},
    {at::kInt, ElementType::kS32},
    {at::kLong, ElementType::kS64},
    {at::kByte, ElementType::kU8},
    {at::kUInt16, ElementType::kU16},
    {at::kUInt32, ElementType::kU32},
    {at::kUInt64, ElementType::kU64},
    {at::kHalf, ElementType::kF16},
    {at::kBFloat16, ElementType::kBF16},
    {at::kFloat, ElementType::kF32},
    {at::kDouble, ElementType::kF64},
    {at::kComplexFloat, ElementType::kC64},
    {at::kComplexDouble, ElementType::kC128},
    {at::kFloat8_e4m3fn, ElementType::kF8E4M3FN},
    {at::kFloat8_e4m3fnuz, ElementType::kF8E4M3FNUZ},
    {at::kFloat8_e5m2, ElementType::kF8E5M2},
    {at::kFloat8_e5m2fnuz, ElementType::kF8E5M2FNUZ},
    {at::kFloat8_e8m0fnu, ElementType::kF8E8M0FNU}};

}  // namespace

ElementType ToElementType(at::ScalarType type) {
  for (const auto& [theirs, ours] : kTypes) {
    if (theirs == type) return ours;
  }
  C10_THROW_ERROR(TypeError, c10::str("tensord has no tensors of type ", type));
}

at::ScalarType ToScalarType(ElementType type) {
  for (const auto& [theirs, ours] : kTypes) {
    if (ours == type) return theirs;
  }
  C10_THROW_ERROR(TypeError, c10::str("PyTorch has no tensors of type ", Name(type)));
}

const Form* Form::Of(at::ScalarType type, c10::IntArrayRef sizes, c10::IntArrayRef strides) {
  static auto* const mutex = new std::mutex();
  static auto* const forms = new std::unordered_map<std::string, Form>();
  const ElementType element = ToElementType(type);
  thread_local Key key;
  key.Clear();
  key.Add(static_cast<int64_t>(type));
  key.Add(sizes);
  for (size_t axis = 0; axis < sizes.size(); ++axis) key.Add(sizes[axis] == 1 ? 1 : strides[axis]);
  const std::lock_guard lock(*mutex);
  if (const auto found = forms->find(key.bytes()); found != forms->end()) return &found->second;
  Form form = {static_cast<int32_t>(forms->size()), type, strides.vec(), {element, sizes.vec()}};
  return &forms->emplace(key.bytes(), std::move(form)).first->second;
}

const Form* Form::RowMajor(at::ScalarType type, c10::IntArrayRef sizes) {
  return Of(type, sizes, c10::contiguous_strides(sizes));
}

bool Form::IsAllOf(const at::Tensor& tensor) const {
  const c10::IntArrayRef sizes = tensor.sizes();
  if (tensor.scalar_type() != type || tensor.storage_offset() != 0 || sizes != shape.dims())
    return false;
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    if (sizes[axis] != 1 && tensor.strides()[axis] != strides[axis]) return false;
  }
  return true;
}

at::Tensor Form::MetaTensor() const {
  return at::empty_strided(shape.dims(), strides, at::device(at::kMeta).dtype(type));
}

}  // namespace tensord::pytorch
