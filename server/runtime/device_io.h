// Moves bytes into, out of and between devices' memory. All of these block. Offsets and sizes count
// bytes as they travel, also where a device packs them.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <functional>
#include <memory>

#include "backends/device.h"
#include "proto/wire/framing.h"
#include "server/runtime/buffer.h"

namespace tensord::server {

// `memory` is what `buffer` will be set to.
absl::Status WritePieces(const wire::Pieces& pieces, const Buffer& buffer, Memory& memory,
                         int64_t offset);

absl::Status ReadInto(const StoredTensor& source, int64_t offset, std::span<std::byte> out);

// Bytes in the host's memory, and what keeps them there.
struct HostBytes {
  wire::Bytes bytes;
  std::shared_ptr<const void> owner;
};

// Copies nothing if the host can address the memory.
absl::StatusOr<HostBytes> ReadRange(const StoredTensor& source, int64_t offset, int64_t size);

// Copies piece by piece, and gives up with CANCELLED when `abandoned` says so.
absl::Status CopyBetweenDevices(const StoredTensor& source, backends::Device& device,
                                Memory& memory, const std::function<bool()>& abandoned);

}  // namespace tensord::server
