// Uploads, downloads, and copies between devices.
#include <absl/strings/str_format.h>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <utility>

#include "client/link/process.h"
#include "client/pjrt/adoption.h"
#include "client/pjrt/buffer.h"
#include "client/pjrt/client.h"
#include "client/pjrt/event.h"
#include "client/pjrt/interpreter_lock.h"
#include "client/pjrt/interrupts.h"
#include "client/pjrt/table.h"
#include "client/pjrt/trace.h"
#include "client/pjrt/values.h"
#include "core/base/status_macros.h"

namespace tensord::pjrt {
namespace {

// Scripts refill a NumPy array as soon as device_put returns, whatever JAX promises us, and a slow
// link would send the new contents. So an array up to this size is copied; a larger one's upload
// blocks instead.
constexpr int64_t kLargestSnapshotBytes = int64_t{256} << 20;

// Where the elements of a caller's array are.
struct HostElements {
  std::span<const std::byte> bytes;
  StridedView view;
};

// The view counts in units of `unit` bytes, which must divide the strides.
HostElements Locate(const void* data, Dims dims, Dims byte_strides, int64_t unit) {
  int64_t below = 0;
  int64_t above = 0;
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    byte_strides[axis] /= unit;
    const int64_t reach = byte_strides[axis] * (dims[axis] - 1);
    (reach < 0 ? below : above) += std::abs(reach);
  }
  const std::byte* first = static_cast<const std::byte*>(data) - below * unit;
  return {{first, static_cast<size_t>((below + above + 1) * unit)},
          {std::move(dims), std::move(byte_strides), below}};
}

// Packs the elements in row-major order. It views their bytes as a last axis, since a field of a
// NumPy record array has strides that are not whole elements.
absl::StatusOr<Literal> Snapshot(const Shape& shape, const void* data, Dims byte_strides,
                                 bool whole_elements) {
  TD_ASSIGN_OR_RETURN(Literal packed,
                      Literal::Uninitialized(Shape(shape.element_type(), shape.dims())));
  if (shape.element_count() == 0) return packed;
  const int width = ByteWidth(shape.element_type());
  const int unit = whole_elements ? width : 1;
  Dims dims = shape.dims();
  if (!whole_elements) {
    dims.push_back(width);
    byte_strides.push_back(1);
  }
  const auto [bytes, view] = Locate(data, std::move(dims), std::move(byte_strides), unit);
  GatherElements(view, unit, bytes.data(), 0, view.element_count(), packed.mutable_bytes().data());
  return packed;
}

absl::StatusOr<HostArray> ToHostArray(const Shape& shape, const void* data,
                                      abi::List<int64_t> given_strides) {
  const int width = ByteWidth(shape.element_type());
  Dims strides(given_strides.data, given_strides.data + given_strides.size);
  if (strides.empty()) {
    strides = Shape(shape.element_type(), shape.dims()).strides();
    for (int64_t& stride : strides) stride *= width;
  }
  if (std::ssize(strides) != shape.rank()) {
    return absl::InvalidArgumentError(
        absl::StrFormat("%s cannot have %d strides", shape.ToString(), strides.size()));
  }
  const bool whole = std::ranges::all_of(strides, [&](int64_t step) { return step % width == 0; });
  if (whole && shape.byte_size() > kLargestSnapshotBytes) {
    auto [bytes, view] = Locate(data, shape.dims(), std::move(strides), width);
    return HostArray{.shape = shape, .bytes = bytes, .view = std::move(view)};
  }
  TD_ASSIGN_OR_RETURN(Literal packed, Snapshot(shape, data, std::move(strides), whole));
  const auto owner = std::make_shared<const Literal>(std::move(packed));
  return HostArray{shape, owner->bytes(), StridedView::Of(owner->shape()), owner};
}

absl::StatusOr<PluginBuffer*> Upload(PluginMemory& memory, const Shape& shape, const void* data,
                                     abi::List<int64_t> byte_strides) {
  PluginDevice& device = *memory.device;
  if (shape.is_token()) return new PluginBuffer(device, Token{Event(), &device});
  if (std::optional<Tensor> tensor = ClaimTensor(data)) {
    return new PluginBuffer(memory, *std::move(tensor));
  }
  const std::shared_ptr<Trace> trace = Trace::Current();
  const Trace::Time start = trace != nullptr ? Trace::Now() : Trace::Time();
  TD_ASSIGN_OR_RETURN(HostArray array, ToHostArray(shape, data, byte_strides));
  const InterruptibleCall call;
  TD_ASSIGN_OR_RETURN(Tensor tensor,
                      device.client.Upload(std::move(array), device.info.name, call.options()));
  if (trace != nullptr) {
    const client::InsideLibrary no_waiting_for_room;
    trace->Add(Trace::Track::kUploads, "upload " + shape.ToString(), start, tensor.Ready());
  }
  return new PluginBuffer(memory, std::move(tensor));
}

// A new buffer's place is given as a memory, as a device, or not at all.
PluginMemory& Destination(const abi::ClientBufferFromHostBuffer& args) {
  if (args.memory != nullptr) return *args.memory;
  return (args.device != nullptr ? args.device : args.object->devices()[0])->memory;
}

absl::Status BufferFromHost(abi::ClientBufferFromHostBuffer& args) {
  TD_ASSIGN_OR_RETURN(const Shape shape, ToShape(args.type, args.dims, args.device_layout));
  TD_ASSIGN_OR_RETURN(args.buffer, Upload(Destination(args), shape, args.data, args.byte_strides));
  args.done_with_data = new PluginEvent();
  return {};
}

absl::Status BufferToHost(abi::BufferToHostBuffer& args) {
  TD_ASSIGN_OR_RETURN(const Tensor tensor, args.object->Get());
  const size_t size = tensor.shape().byte_size();
  if (args.destination == nullptr) {
    args.size = size;
    args.done = nullptr;
    return {};
  }
  Layout layout = tensor.shape().layout();
  if (args.host_layout != nullptr) {
    TD_ASSIGN_OR_RETURN(layout, ToLayout(args.host_layout, tensor.shape().rank()));
  }
  // JAX holds the GIL here, and a full queue may drain only through callbacks, which need it.
  const client::InsideLibrary no_waiting_for_room;
  const Event done = tensor.DownloadInto({args.destination, std::min(args.size, size)}, layout);
  if (const std::shared_ptr<Trace> trace = Trace::Current()) {
    trace->Add(Trace::Track::kDownloads, "download " + tensor.shape().ToString(), Trace::Now(),
               done);
  }
  args.done = new PluginEvent{done, args.object->printing()};
  return {};
}

absl::StatusOr<PluginBuffer*> CopyBuffer(const PluginBuffer& buffer, PluginMemory& memory) {
  PluginDevice& device = *memory.device;
  if (buffer.token()) return new PluginBuffer(device, *buffer.token());
  TD_ASSIGN_OR_RETURN(const Tensor tensor, buffer.Get());
  const UnlockedInterpreter unlocked;
  const InterruptibleCall call;
  if (device.info.server != buffer.device().info.server) {
    // Such a copy waits for the value, and would cancel its work if it were interrupted meanwhile.
    TD_RETURN_IF_ERROR(WaitWithoutCancelling(buffer.Ready(), call.options()));
  }
  TD_ASSIGN_OR_RETURN(Tensor copy, tensor.CopyTo(device.info.name, call.options()));
  return new PluginBuffer(memory, std::move(copy));
}

absl::Status CopyToDevice(abi::BufferCopyToDevice& args) {
  TD_ASSIGN_OR_RETURN(args.copy, CopyBuffer(*args.object, args.destination->memory));
  return {};
}

absl::Status CopyToMemory(abi::BufferCopyToMemory& args) {
  TD_ASSIGN_OR_RETURN(args.copy, CopyBuffer(*args.object, *args.destination));
  return {};
}

}  // namespace

void AddTransfers(Table& table) {
  table.Handle<abi::ClientBufferFromHostBuffer, BufferFromHost>();
  table.Handle<abi::BufferToHostBuffer, BufferToHost>();
  table.Handle<abi::BufferCopyToDevice, CopyToDevice>();
  table.Handle<abi::BufferCopyToMemory, CopyToMemory>();
}

}  // namespace tensord::pjrt
