#include "tensord/dlpack.h"

#include <absl/strings/str_format.h>

#include <algorithm>
#include <utility>

#include "client/host/dlpack_abi.h"
#include "core/base/status_macros.h"

namespace tensord {
namespace host {
namespace {

constexpr std::pair<ElementType, uint8_t> kOwnDlCodes[] = {
    {ElementType::kBF16, 4},          {ElementType::kPred, 6},
    {ElementType::kF8E3M4, 7},        {ElementType::kF8E4M3, 8},
    {ElementType::kF8E4M3B11FNUZ, 9}, {ElementType::kF8E4M3FN, 10},
    {ElementType::kF8E4M3FNUZ, 11},   {ElementType::kF8E5M2, 12},
    {ElementType::kF8E5M2FNUZ, 13},   {ElementType::kF8E8M0FNU, 14},
    {ElementType::kF4E2M1FN, 17},
};

uint8_t DlCodeOf(ElementType type) {
  for (const auto& [known, code] : kOwnDlCodes) {
    if (known == type) return code;
  }
  if (IsInteger(type)) return IsSignedInteger(type) ? 0 : 1;
  return IsFloat(type) ? 2 : 5;
}

DlType DlTypeOf(ElementType type) {
  return {DlCodeOf(type), static_cast<uint8_t>(type == ElementType::kPred ? 8 : BitWidth(type)), 1};
}

absl::StatusOr<ElementType> ElementTypeOfDl(const DlManagedTensor& managed) {
  const DlType given = managed.tensor.type;
  const auto found = std::ranges::find(AllElementTypes(), given, DlTypeOf);
  if (found == AllElementTypes().end()) {
    return absl::UnimplementedError(
        absl::StrFormat("the DLPack type with code %d, %d bits and %d lanes is not supported",
                        given.code, given.bits, given.lanes));
  }
  if (given.bits < 8 && (managed.flags & kDlSubBytePadded) == 0) {
    return absl::UnimplementedError(
        absl::StrFormat("the DLPack tensor packs its %s elements; expected a byte for each",
                        AbslView(Name(*found))));
  }
  return *found;
}

absl::Status CheckReadable(const DlManagedTensor& managed) {
  if (managed.major_version != kDlMajorVersion) {
    return absl::UnimplementedError(absl::StrFormat("expected DLPack 1.x, got %d.%d",
                                                    managed.major_version, managed.minor_version));
  }
  const DlTensor& tensor = managed.tensor;
  if (tensor.device != DlDevice::kCpu && tensor.device != DlDevice::kCudaPinned &&
      tensor.device != DlDevice::kRocmPinned) {
    return absl::InvalidArgumentError(
        absl::StrFormat("expected a DLPack tensor in host memory, got one of device type %d",
                        static_cast<int>(tensor.device)));
  }
  if (tensor.rank < 0 || (tensor.rank > 0 && tensor.dims == nullptr)) {
    return absl::InvalidArgumentError(
        absl::StrFormat("the DLPack tensor has rank %d and no valid sizes", tensor.rank));
  }
  return {};
}

// Sets the view's offset so that its lowest element is at 0, and gives the bytes that it spans.
absl::StatusOr<int64_t> PlaceView(StridedView& view, int element_bytes) {
  __int128 below = 0;
  __int128 above = 0;
  for (size_t axis = 0; axis < view.dims.size(); ++axis) {
    const __int128 reach = static_cast<__int128>(view.dims[axis] - 1) * view.strides[axis];
    reach < 0 ? below -= reach : above += reach;
  }
  const __int128 elements = below + above + 1;
  if (elements > (int64_t{1} << 60) / element_bytes) {
    return absl::InvalidArgumentError("the DLPack tensor's strides span more than 2^60 bytes");
  }
  view.offset = static_cast<int64_t>(below);
  return static_cast<int64_t>(elements) * element_bytes;
}

absl::StatusOr<HostArray> ImportDl(const std::shared_ptr<const DlManagedTensor>& managed) {
  TD_RETURN_IF_ERROR(CheckReadable(*managed));
  TD_ASSIGN_OR_RETURN(const ElementType type, ElementTypeOfDl(*managed));
  const DlTensor& tensor = managed->tensor;
  HostArray array{.shape = Shape(type, Dims(tensor.dims, tensor.dims + tensor.rank)),
                  .owner = managed};
  TD_RETURN_IF_ERROR(array.shape.Validate());
  if (array.shape.element_count() == 0) return array;
  if (tensor.data == nullptr) return absl::InvalidArgumentError("the DLPack tensor has no data");

  StridedView view = StridedView::Of(array.shape);
  if (tensor.strides != nullptr) view.strides.assign(tensor.strides, tensor.strides + tensor.rank);
  for (int32_t axis = 0; axis < tensor.rank; ++axis) {
    if (view.dims[axis] == 1) view.strides[axis] = 0;  // A producer may leave any number there.
  }
  TD_ASSIGN_OR_RETURN(const size_t size, PlaceView(view, ByteWidth(type)));
  const std::byte* first = static_cast<const std::byte*>(tensor.data) + tensor.byte_offset;
  array.bytes = {first - view.offset * ByteWidth(type), size};
  if (!view.is_contiguous()) array.view = std::move(view);
  return array;
}

struct DlExport {
  Literal literal;
  Dims dims;
  Dims strides;
  DlManagedTensor managed;
};

}  // namespace
}  // namespace host

Result<HostArray> FromDLPack(DLManagedTensorVersioned* tensor) {
  if (tensor == nullptr) return Status(StatusCode::kInvalidArgument, "the DLPack tensor is null");
  const auto release = [](host::DlManagedTensor* managed) {
    if (managed->deleter != nullptr) managed->deleter(managed);
  };
  return FromAbsl(host::ImportDl({reinterpret_cast<host::DlManagedTensor*>(tensor), release}));
}

DLManagedTensorVersioned* ToDLPack(Literal literal) {
  const Shape shape = literal.shape();
  const host::DlType type = host::DlTypeOf(shape.element_type());
  auto* exported = new host::DlExport{std::move(literal), shape.dims(), shape.strides()};
  exported->managed = {
      .major_version = host::kDlMajorVersion,
      .minor_version = host::kDlMinorVersion,
      .context = exported,
      .deleter =
          [](host::DlManagedTensor* self) { delete static_cast<host::DlExport*>(self->context); },
      .flags = type.bits < 8 ? host::kDlSubBytePadded : 0,
      .tensor = {.data = shape.byte_size() > 0 ? exported->literal.mutable_bytes().data() : nullptr,
                 .device = host::DlDevice::kCpu,
                 .rank = static_cast<int32_t>(shape.rank()),
                 .type = type,
                 .dims = exported->dims.data(),
                 .strides = exported->strides.data()}};
  return reinterpret_cast<DLManagedTensorVersioned*>(&exported->managed);
}

}  // namespace tensord
