#include "server/device_io.h"

#include <algorithm>

#include "core/status_macros.h"
#include "proto/protocol.h"
#include "server/out_of_memory.h"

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

}  // namespace

absl::Status WritePieces(const wire::Pieces& pieces, backends::Device& device, Memory& memory,
                         int64_t offset) {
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
  const std::byte* data = source.memory->host_data();
  if (data == nullptr) return source.device->Read(*source.memory, offset, out);
  wire::CopyFromFar(wire::Bytes(data + offset, out.size()), out.data());
  return {};
}

absl::StatusOr<HostBytes> ReadRange(const StoredTensor& source, int64_t offset, int64_t size) {
  if (size == 0) return HostBytes{};
  if (const std::byte* data = source.memory->host_data()) {
    return HostBytes{wire::Bytes(data + offset, size), source.memory};
  }
  TD_ASSIGN_OR_RETURN(std::shared_ptr<std::byte[]> staging, NewStaging(size));
  const std::span out(staging.get(), size);
  TD_RETURN_IF_ERROR(source.device->Read(*source.memory, offset, out));
  return HostBytes{out, std::move(staging)};
}

absl::Status CopyBetweenDevices(const StoredTensor& source, backends::Device& device,
                                Memory& memory, const std::function<bool()>& abandoned) {
  const int64_t total = source.shape->byte_size();
  for (int64_t offset = 0; offset < total; offset += wire::kMaxRangeBytes) {
    if (abandoned()) return absl::CancelledError("the copy was cancelled");
    const int64_t size = std::min(wire::kMaxRangeBytes, total - offset);
    if (std::byte* data = memory.host_data()) {
      TD_RETURN_IF_ERROR(
          source.device->Read(*source.memory, offset, std::span(data + offset, size)));
    } else {
      TD_ASSIGN_OR_RETURN(const HostBytes piece, ReadRange(source, offset, size));
      TD_RETURN_IF_ERROR(device.Write(piece.bytes, memory, offset));
    }
  }
  return {};
}

}  // namespace tensord::server
