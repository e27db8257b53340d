#pragma once

#include <absl/status/statusor.h>

#include <array>
#include <cstddef>
#include <memory>
#include <span>

#include "backends/gpu/lending_pool.h"
#include "backends/gpu/timeline.h"

namespace tensord::backends {

// Moves bytes between ordinary memory and a GPU through pinned slots, so that the host copies one
// piece while the GPU copies another. Thread-safe.
class Staging {
 public:
  static absl::StatusOr<std::unique_ptr<Staging>> Create(Timeline& timeline);
  explicit Staging(Timeline& timeline) : timeline_(timeline), driver_(timeline.driver()) {}

  // Puts the copies on the compute stream, which orders them behind the memory's last owner. It
  // waits only for a free slot.
  absl::Status Upload(std::span<const std::byte> bytes, std::byte* destination);
  // Waits for the work up to `tick`, but not for what was issued later.
  absl::Status Download(const std::byte* source, int64_t tick, std::span<std::byte> out);
  // The same two for pinned memory, with no slot in between. Both wait until the bytes have moved,
  // while the GPU goes on computing.
  absl::Status UploadPinned(std::span<const std::byte> bytes, std::byte* destination);
  absl::Status DownloadPinned(const std::byte* source, int64_t tick, std::span<std::byte> out);

 private:
  struct Slot {
    std::byte* bytes = nullptr;
    Owned<OpaqueEvent> copied;
  };

  struct SideStream {
    Owned<OpaqueStream> stream;
    std::array<Slot, 2> slots;
  };

  absl::Status Fill();
  absl::Status UploadPiece(std::span<const std::byte> piece, std::byte* destination, Slot& slot);
  absl::Status DownloadWith(const std::byte* source, std::span<std::byte> out, SideStream& side);

  Timeline& timeline_;
  Driver& driver_;
  Owned<std::byte> pinned_;
  LendingPool<Slot> upload_slots_;
  LendingPool<SideStream> side_streams_;
};

}  // namespace tensord::backends
