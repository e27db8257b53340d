#include "client/pjrt/buffer.h"

#include <utility>

#include "client/link/process.h"
#include "client/pjrt/event.h"
#include "client/pjrt/table.h"
#include "client/pjrt/trace.h"
#include "client/pjrt/values.h"
#include "core/array/packing.h"
#include "core/base/status_macros.h"

namespace tensord::pjrt {

PluginBuffer::PluginBuffer(PluginMemory& memory, Tensor tensor, std::shared_ptr<const Shape> shape,
                           std::shared_ptr<SharedReadiness> readiness)
    : memory_(memory),
      shape_(shape != nullptr ? std::move(shape) : std::make_shared<Shape>(tensor.shape())),
      readiness_(std::move(readiness)),
      tensor_(std::move(tensor)) {}

PluginBuffer::PluginBuffer(PluginDevice& device, Token token)
    : memory_(device.memory),
      shape_(std::make_shared<Shape>(Shape::Token())),
      token_(std::move(token)) {}

absl::Status PluginBuffer::CheckHoldsTensor() const {
  if (tensor_) return {};
  return absl::InvalidArgumentError(deleted_ ? "Buffer has been deleted or donated"
                                             : "expected an array, got a token");
}

absl::StatusOr<Tensor> PluginBuffer::Get() const {
  const std::lock_guard lock(mutex_);
  TD_RETURN_IF_ERROR(CheckHoldsTensor());
  return *tensor_;
}

absl::StatusOr<Argument> PluginBuffer::AsArgument(bool donated) const {
  const std::lock_guard lock(mutex_);
  TD_RETURN_IF_ERROR(CheckHoldsTensor());
  return donated ? Donate(*tensor_) : Argument(*tensor_);
}

Event PluginBuffer::Ready() const {
  if (token_) return token_->produced;
  const absl::StatusOr<Tensor> tensor = Get();
  const client::InsideLibrary no_waiting_for_room;  // As for a download.
  if (!tensor.ok()) return Event(FromAbsl(tensor.status()));
  if (readiness_ == nullptr) return tensor->Ready();
  const std::lock_guard lock(readiness_->mutex);
  if (!readiness_->event) readiness_->event = tensor->Ready();
  return *readiness_->event;
}

void PluginBuffer::Delete() {
  const std::lock_guard lock(mutex_);
  tensor_.reset();
  deleted_ = true;
}

void PluginBuffer::KeepUntilDestroyed(std::shared_ptr<void> object) {
  const std::lock_guard lock(mutex_);
  kept_ = std::move(object);
}

bool PluginBuffer::deleted() const {
  const std::lock_guard lock(mutex_);
  return deleted_;
}

namespace {

void DeleteBuffer(abi::BufferDelete& args) { args.object->Delete(); }

void GetReadyEvent(abi::BufferReadyEvent& args) {
  const Event ready = args.object->Ready();
  if (const std::shared_ptr<Trace> trace = Trace::Current()) {
    trace->Add(Trace::Track::kWaits, "wait for " + args.object->shape().ToString(), Trace::Now(),
               ready);
  }
  args.answer = new PluginEvent{ready, args.object->printing()};
}

absl::Status RefuseToShareMemory(abi::BufferIncreaseExternalReferenceCount& /*args*/) {
  return absl::UnimplementedError(
      "a tensord array is in the server's memory, which DLPack cannot share; copy it with "
      "numpy.asarray");
}

}  // namespace

void AddBuffers(Table& table) {
  using Buffer = const PluginBuffer&;
  const auto dims = [](Buffer buffer) { return std::span(buffer.shape().dims()); };
  table.Deletes<abi::BufferDestroy>();
  table.Handle<abi::BufferDelete, DeleteBuffer>();
  table.Handle<abi::BufferIncreaseExternalReferenceCount, RefuseToShareMemory>();
  table.Answer<abi::BufferIsDeleted>([](Buffer buffer) { return buffer.deleted(); });
  table.Constant<abi::BufferIsOnCpu, false>();
  table.Answer<abi::BufferElementType>([](Buffer buffer) { return ToPjrtType(buffer.shape()); });
  table.Answer<abi::BufferDimensions>(dims);
  table.Answer<abi::BufferUnpaddedDimensions>(dims);
  table.Answer<abi::BufferDynamicDimensionIndices>([](Buffer) { return abi::List<size_t>(); });
  table.Answer<abi::BufferOnDeviceSizeInBytes>(
      [](Buffer buffer) { return buffer.token() ? 0 : DeviceBytes(buffer.shape()); });
  table.Answer<abi::BufferDevice>([](Buffer buffer) { return &buffer.device(); });
  table.Answer<abi::BufferMemory>([](Buffer buffer) { return &buffer.memory(); });
  table.Handle<abi::BufferReadyEvent, GetReadyEvent>();
  // The data has no address in this process. The Python package names buffers by this one.
  table.Answer<abi::BufferUnsafePointer>([](Buffer buffer) { return &buffer; });
}

}  // namespace tensord::pjrt
