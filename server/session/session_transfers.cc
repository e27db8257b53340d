// The handlers that move tensors.
#include <absl/strings/str_format.h>

#include <algorithm>
#include <functional>
#include <utility>

#include "core/array/packing.h"
#include "core/base/status_macros.h"
#include "proto/wire/convert.h"
#include "server/runtime/device_io.h"
#include "server/session/session.h"

namespace tensord::server {
namespace {

// How far uploads may run ahead of the executions that were queued before them.
constexpr int64_t kMaxBytesReservedEarly = int64_t{256} << 20;

bool MayReserveEarly(const backends::Device& device, const backends::MemoryAccount& account,
                     const WorkQueue& queue, int64_t bytes) {
  const int64_t free_bytes = std::min(device.info().memory_limit_bytes - device.memory_used_bytes(),
                                      account.quota_bytes - account.used_bytes);
  return queue.bytes_reserved_early + bytes <= std::min(kMaxBytesReservedEarly, free_bytes / 8);
}

absl::Status CheckRank(const v1::ArrayShape& shape, const ProgramLimits& limits) {
  const int rank = std::max(shape.dims_size(), shape.layout().minor_to_major_size());
  if (rank <= limits.max_rank) return {};
  return absl::ResourceExhaustedError(absl::StrFormat(
      "the tensor has rank %d, more than the limit max-rank of %d", rank, limits.max_rank));
}

void FillFromRequest(Buffer& buffer, const MemoryPromise::Outcome& memory,
                     const std::string& data) {
  if (!memory.ok()) return buffer.Set(memory);
  const absl::Status written =
      data.empty() ? absl::OkStatus() : WritePieces({wire::AsBytes(data)}, buffer, **memory, 0);
  written.ok() ? buffer.SetFilled(*memory) : buffer.Set(written);
}

void FillFromDevice(Buffer& buffer, const MemoryPromise::Outcome& memory,
                    const StoredTensor& source) {
  if (!memory.ok()) return buffer.Set(memory);
  const absl::Status copied =
      CopyBetweenDevices(source, buffer.device, **memory, [&] { return buffer.is_set(); });
  copied.ok() ? buffer.SetFilled(*memory) : buffer.Set(copied);
}

absl::Status FinishDownload(Transfers& transfers, uint64_t id, const StoredTensor& source,
                            v1::DownloadReply& reply) {
  *reply.mutable_shape() = wire::ToArrayProto(*source.shape);
  const int64_t bytes = source.shape->byte_size();
  if (bytes > kMaxInlineBytes) return transfers.BeginDownload(id, source);
  if (bytes == 0) return {};
  transfers.traffic().downloaded += bytes;
  reply.mutable_data()->resize(bytes);
  return ReadInto(source, 0, std::as_writable_bytes(std::span(*reply.mutable_data())));
}

}  // namespace

// Memory is taken in the order of requests, so that an upload finds free what earlier work has
// released, and does not take what that work needs. While there is plenty it is taken at once
// instead, so that the bytes can travel while the device computes.
std::shared_ptr<MemoryPromise> Session::Reserve(backends::Device& device, int64_t bytes,
                                                const CallPtr& call) {
  auto reservation = std::make_shared<MemoryPromise>();
  WorkQueue& queue = QueueOf(device);
  const bool its_turn = queue.idle();
  if (its_turn || MayReserveEarly(device, reclaimer_.AccountOn(device), queue, bytes)) {
    if (auto memory = reclaimer_.Allocate(device, bytes); memory.ok()) {
      reservation->Set(std::move(memory));
      if (its_turn) return reservation;
      queue.bytes_reserved_early += bytes;
      queue.Enqueue(MakeWork([&queue, bytes, call](const absl::Status&) {
        queue.bytes_reserved_early -= bytes;
        return Progress::kDone;
      }));
      return reservation;
    }
  }
  queue.Enqueue(MakeWork([reservation, &queue, &device, bytes, call, reclaimer = reclaimer_,
                          attempts = MemoryAttempts()](const absl::Status& aborted) mutable {
    if (!aborted.ok() || call->answered()) {
      // If it has been answered it has failed, and no other session may give way to it.
      reservation->Set(aborted.ok() ? absl::CancelledError("the work was cancelled") : aborted);
      return Progress::kDone;
    }
    MemoryPromise::Outcome memory = reclaimer.Allocate(device, bytes);
    const std::optional<Progress> retry =
        reclaimer.RetryInLane(queue, memory.status(), device, MemorySize::OfBlock(bytes), attempts);
    if (retry) return *retry;
    reservation->Set(std::move(memory));
    return Progress::kDone;
  }));
  return reservation;
}

void Session::ExpectFilling(uint64_t chosen_handle, const BufferPtr& buffer, const CallPtr& call,
                            v1::TensorInfo& (*field)(v1::Reply&)) {
  if (chosen_handle != 0) handles_.Bind(chosen_handle, buffer);
  call->filling = buffer;
  if (!pending_writes_.contains(queue_number_))
    pending_writes_.emplace(queue_number_, std::make_shared<PendingWrites>());
  pending_writes_[queue_number_]->Add(*buffer);
  // The callback holds its own buffer until that is set, which cancelling the call also does.
  buffer->OnSet([self = shared_from_this(), chosen_handle, buffer, call,
                 field](const Buffer::Outcome& memory) {
    if (!memory.ok()) return call->Fail(memory.status());
    // The client may have released its own handle already, so the reply must not keep the memory.
    const BufferPtr described =
        chosen_handle == 0 ? buffer : std::make_shared<Buffer>(buffer->shape, buffer->device);
    call->Reply([self, chosen_handle, described, field](v1::Reply& reply) {
      return self->Describe(chosen_handle, described, field(reply));
    });
  });
}

absl::Status Session::Upload(v1::UploadRequest& request, const CallPtr& call) {
  TD_RETURN_IF_ERROR(CheckRank(request.shape(), daemon_.options.limits));
  TD_ASSIGN_OR_RETURN(Shape shape, wire::FromProto(request.shape()));
  TD_ASSIGN_OR_RETURN(backends::Device* const device, daemon_.devices.Find(request.device()));
  const int64_t bytes = shape.byte_size();
  const bool data_follows = request.data().empty() && bytes > 0 && call->wants_reply();
  if (!data_follows && std::ssize(request.data()) != bytes) {
    return absl::InvalidArgumentError(absl::StrFormat("%s takes %d bytes, got %d", shape.ToString(),
                                                      bytes, request.data().size()));
  }
  const auto buffer = std::make_shared<Buffer>(std::make_shared<Shape>(std::move(shape)), *device);
  ExpectFilling(request.tensor(), buffer, call, [](v1::Reply& reply) -> v1::TensorInfo& {
    return *reply.mutable_upload()->mutable_tensor();
  });
  const std::shared_ptr<MemoryPromise> reservation =
      Reserve(*device, DeviceBytes(*buffer->shape), call);
  if (data_follows) {
    transfers_->BeginUpload(call->id(), buffer, *reservation);
  } else {
    resources_.traffic.uploaded += bytes;
    reservation->OnSet([buffer, data = std::move(*request.mutable_data())](const auto& memory) {
      FillFromRequest(*buffer, memory, data);
    });
  }
  return {};
}

absl::Status Session::Download(const v1::DownloadRequest& request, const CallPtr& call) {
  TD_ASSIGN_OR_RETURN(const BufferPtr buffer, handles_.FindTensor(request.tensor()));
  const Shape& stored = *buffer->shape;
  const auto shape = std::make_shared<const Shape>(
      stored.element_type(), stored.dims(),
      request.has_layout() ? wire::FromProto(request.layout()) : Layout::RowMajor(stored.rank()));
  TD_RETURN_IF_ERROR(shape->Validate());
  Observe(InLayout(buffer, *shape, call),
          [call, shape, transfers = transfers_,
           &device = buffer->device](const Buffer::Outcome& memory) {
            if (!memory.ok()) return call->Fail(memory.status());
            const StoredTensor source{shape, &device, *memory};
            // Device::Read waits for the work itself.
            call->Reply(
                [transfers, id = call->id(), source](v1::Reply& reply) {
                  return FinishDownload(*transfers, id, source, *reply.mutable_download());
                },
                /*waits_for_device=*/(*memory)->host_data() == nullptr);
          });
  return {};
}

absl::Status Session::Copy(const v1::CopyRequest& request, const CallPtr& call) {
  TD_ASSIGN_OR_RETURN(const BufferPtr source, handles_.FindTensor(request.tensor()));
  TD_ASSIGN_OR_RETURN(backends::Device* const device, daemon_.devices.Find(request.device()));
  const auto result = std::make_shared<Buffer>(source->shape, *device);
  result->producer_queue = source->producer_queue;
  result->producer_serial = source->producer_serial;
  ExpectFilling(request.result(), result, call, [](v1::Reply& reply) -> v1::TensorInfo& {
    return *reply.mutable_copy()->mutable_tensor();
  });
  // On one device both share the memory, since a donation never overwrites what another holds.
  const std::shared_ptr<MemoryPromise> reservation =
      device == &source->device ? nullptr : Reserve(*device, DeviceBytes(*result->shape), call);
  // The result is always set by a job. Setting it here would recurse down a chain of copies.
  const auto submit =
      std::bind_front(&JobThreads::Submit, &daemon_.copy_threads, std::cref(resources_.tenant));
  Observe(source, [call, result, reservation, submit,
                   &from = source->device](const Buffer::Outcome& value) {
    if (!value.ok() || reservation == nullptr) {
      return submit([call, result, value] { result->Set(value); });
    }
    reservation->OnSet([call, result, submit, stored = StoredTensor{result->shape, &from, *value}](
                           const MemoryPromise::Outcome& memory) {
      submit([call, result, stored, memory] { FillFromDevice(*result, memory, stored); });
    });
  });
  return {};
}

}  // namespace tensord::server
