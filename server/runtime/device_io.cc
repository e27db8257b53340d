#include "server/runtime/device_io.h"

#include <algorithm>
#include <mutex>
#include <vector>

#include "core/array/packing.h"
#include "core/base/status_macros.h"
#include "proto/wire/protocol.h"
#include "server/runtime/out_of_memory.h"

namespace tensord::server {
namespace {

// For shorter pieces, gathering them costs less than a device transfer each.
constexpr int64_t kWorthATransferBytes = int64_t{64} << 10;

// Memory for bytes on their way to or from a device.
absl::StatusOr<std::shared_ptr<std::byte[]>> NewStaging(int64_t size) {
  using Staging = absl::StatusOr<std::shared_ptr<std::byte[]>>;
  return UnlessOutOfMemory([&]() -> Staging {
    return std::shared_ptr<std::byte[]>(std::make_unique_for_overwrite<std::byte[]>(size));
  });
}

// The device's bytes that hold these packed elements.
std::vector<std::byte> RoomForPacked(int64_t offset, int64_t size) {
  return std::vector<std::byte>((offset % 2 + size + 1) / 2);
}

absl::Status WritePacked(const wire::Pieces& pieces, backends::Device& device, Memory& memory,
                         int64_t offset) {
  const int64_t size = wire::TotalSize(pieces);
  std::vector<std::byte> packed = RoomForPacked(offset, size);
  // A byte at either end may also belong to a range that another thread is writing.
  static std::mutex shared_bytes;
  std::unique_lock lock(shared_bytes, std::defer_lock);
  if (offset % 2 == 1 || size % 2 == 1) {
    lock.lock();
    TD_RETURN_IF_ERROR(device.Read(memory, offset / 2, packed));
  }
  int64_t next = offset % 2;
  for (const wire::Bytes piece : pieces) {
    PackElements(piece, packed.data(), next);
    next += std::ssize(piece);
  }
  return device.Write(packed, memory, offset / 2);
}

absl::Status ReadPacked(const StoredTensor& source, int64_t offset, std::span<std::byte> out) {
  std::vector<std::byte> packed = RoomForPacked(offset, std::ssize(out));
  TD_RETURN_IF_ERROR(source.device->Read(*source.memory, offset / 2, packed));
  UnpackElements(packed.data(), offset % 2, out);
  return {};
}

}  // namespace

absl::Status WritePieces(const wire::Pieces& pieces, const Buffer& buffer, Memory& memory,
                         int64_t offset) {
  backends::Device& device = buffer.device;
  if (IsPacked(*buffer.shape)) {
    return UnlessOutOfMemory([&] { return WritePacked(pieces, device, memory, offset); });
  }
  if (memory.host_data() != nullptr) {
    wire::CopyPieces(pieces, std::span(memory.host_data(), memory.size()), offset);
    return {};
  }
  const int64_t size = wire::TotalSize(pieces);
  if (pieces.size() > 1 && size / std::ssize(pieces) < kWorthATransferBytes) {
    TD_ASSIGN_OR_RETURN(const auto gathered, NewStaging(size));
    wire::CopyPieces(pieces, std::span(gathered.get(), size), 0);
    return device.Write(wire::Bytes(gathered.get(), size), memory, offset);
  }
  for (const wire::Bytes piece : pieces) {
    TD_RETURN_IF_ERROR(device.Write(piece, memory, offset));
    offset += std::ssize(piece);
  }
  return {};
}

absl::Status ReadInto(const StoredTensor& source, int64_t offset, std::span<std::byte> out) {
  if (IsPacked(*source.shape)) {
    return UnlessOutOfMemory([&] { return ReadPacked(source, offset, out); });
  }
  const std::byte* data = source.memory->host_data();
  if (data == nullptr) return source.device->Read(*source.memory, offset, out);
  wire::CopyFromFar(wire::Bytes(data + offset, out.size()), out.data());
  return {};
}

absl::StatusOr<HostBytes> ReadRange(const StoredTensor& source, int64_t offset, int64_t size) {
  if (size == 0) return HostBytes{};
  if (const std::byte* data = source.memory->host_data(); data && !IsPacked(*source.shape)) {
    return HostBytes{wire::Bytes(data + offset, size), source.memory};
  }
  TD_ASSIGN_OR_RETURN(std::shared_ptr<std::byte[]> staging, NewStaging(size));
  const std::span out(staging.get(), size);
  TD_RETURN_IF_ERROR(ReadInto(source, offset, out));
  return HostBytes{out, std::move(staging)};
}

absl::Status CopyBetweenDevices(const StoredTensor& source, backends::Device& device,
                                Memory& memory, const std::function<bool()>& abandoned) {
  const int64_t total = DeviceBytes(*source.shape);
  const StoredTensor as_bytes = {std::make_shared<Shape>(ElementType::kU8, Dims{total}),
                                 source.device, source.memory};
  for (int64_t offset = 0; offset < total; offset += wire::kMaxRangeBytes) {
    if (abandoned()) return absl::CancelledError("the copy was cancelled");
    const int64_t size = std::min(wire::kMaxRangeBytes, total - offset);
    if (std::byte* data = memory.host_data()) {
      TD_RETURN_IF_ERROR(
          source.device->Read(*source.memory, offset, std::span(data + offset, size)));
    } else {
      TD_ASSIGN_OR_RETURN(const HostBytes piece, ReadRange(as_bytes, offset, size));
      TD_RETURN_IF_ERROR(device.Write(piece.bytes, memory, offset));
    }
  }
  return {};
}

}  // namespace tensord::server
