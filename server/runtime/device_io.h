// Moves bytes into, out of and between storages. All of these block. Offsets and sizes count bytes
// as they travel, also where a device packs them.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <functional>
#include <memory>

#include "proto/wire/framing.h"
#include "server/runtime/buffer.h"

namespace tensord::server {

// Into a new storage, which is to be a tensor of this shape.
absl::Status WritePieces(const wire::Pieces& pieces, const Shape& shape, const Hold& destination,
                         int64_t offset);

absl::Status ReadInto(const StoredTensor& source, int64_t offset, std::span<std::byte> out);

// Bytes in the host's memory, and what keeps them there.
struct HostBytes {
  wire::Bytes bytes;
  std::shared_ptr<const void> owner;
};

// Copies nothing if the host can address the device's memory.
absl::StatusOr<HostBytes> ReadRange(const StoredTensor& source, int64_t offset, int64_t size);

// Copies piece by piece, and gives up with CANCELLED when `abandoned` says so.
absl::Status CopyBetweenDevices(const StorageRef& source, const Hold& destination,
                                const std::function<bool()>& abandoned);

}  // namespace tensord::server
