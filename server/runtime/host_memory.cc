#include "server/runtime/host_memory.h"

#include <algorithm>
#include <utility>

#include "backends/runtime/host.h"
#include "core/base/status_macros.h"

namespace tensord::server {
namespace {

// Pieces of one size serve tensors of any size again. One takes a millisecond to copy.
constexpr int64_t kHostPieceBytes = int64_t{64} << 20;

// Pinning a small block costs more than it saves.
class SmallBlocksUnpinned final : public backends::BlockSource {
 public:
  explicit SmallBlocksUnpinned(std::unique_ptr<BlockSource> pinned) : pinned_(std::move(pinned)) {}

  bool is_host_memory() const override { return true; }
  absl::StatusOr<std::byte*> Obtain(int64_t bytes) override { return For(bytes).Obtain(bytes); }
  absl::Status Clear(std::byte* block, int64_t bytes) override {
    return For(bytes).Clear(block, bytes);
  }
  void Release(std::byte* block, int64_t bytes) override { For(bytes).Release(block, bytes); }

 private:
  static constexpr int64_t kLeastPinnedBytes = int64_t{1} << 20;

  BlockSource& For(int64_t bytes) const { return bytes < kLeastPinnedBytes ? *plain_ : *pinned_; }

  const std::unique_ptr<BlockSource> pinned_;
  const std::unique_ptr<BlockSource> plain_ = backends::MakeHostBlockSource();
};

std::span<std::byte> BytesOf(const backends::Memory& piece) {
  return {piece.host_data(), static_cast<size_t>(piece.size())};
}

}  // namespace

HostMemory::HostMemory(int64_t limit_bytes, std::unique_ptr<backends::BlockSource> pinned,
                       std::vector<backends::Device*> cpus)
    : limit_bytes_(limit_bytes),
      cpus_(std::move(cpus)),
      pool_("the host", limit_bytes, std::make_unique<SmallBlocksUnpinned>(std::move(pinned))) {}

int64_t HostMemory::Room() const {
  int64_t room = limit_bytes_ - used_bytes();
  for (const backends::Device* cpu : cpus_) {
    room = std::min(
        room, (cpu->info().memory_limit_bytes - cpu->memory_used_bytes()) * std::ssize(cpus_));
  }
  return room;
}

int64_t HostMemory::ShareOf(const backends::Device& device, int64_t bytes) const {
  return std::ranges::count(cpus_, &device) > 0 ? bytes / std::ssize(cpus_) : 0;
}

void HostMemory::CountOnCpus(int64_t bytes) const {
  for (backends::Device* cpu : cpus_) cpu->CountOthersUse(bytes / std::ssize(cpus_));
}

absl::StatusOr<std::shared_ptr<const HostCopy>> HostCopy::Of(backends::Device& device,
                                                             const backends::Memory& memory,
                                                             std::shared_ptr<HostMemory> host) {
  auto copy = std::make_shared<HostCopy>();
  copy->host_ = std::move(host);
  copy->size_ = memory.size();
  copy->host_->CountOnCpus(copy->size_);
  for (int64_t offset = 0; offset < memory.size(); offset += kHostPieceBytes) {
    // It needs no clearing between tenants, since all of it is written before any is read.
    TD_ASSIGN_OR_RETURN(
        copy->pieces_.emplace_back(),
        copy->host_->pool().Allocate(std::min(kHostPieceBytes, memory.size() - offset),
                                     /*account=*/nullptr));
    TD_RETURN_IF_ERROR(device.ReadPinned(memory, offset, BytesOf(*copy->pieces_.back())));
  }
  return copy;
}

absl::Status HostCopy::CopyTo(backends::Device& device, backends::Memory& memory) const {
  for (int64_t i = 0; i < std::ssize(pieces_); ++i) {
    TD_RETURN_IF_ERROR(device.WritePinned(BytesOf(*pieces_[i]), memory, i * kHostPieceBytes));
  }
  return {};
}

void HostCopy::Read(int64_t offset, std::span<std::byte> out) const {
  while (!out.empty()) {
    const auto rest = BytesOf(*pieces_[offset / kHostPieceBytes]).subspan(offset % kHostPieceBytes);
    const size_t count = std::min(rest.size(), out.size());
    std::copy_n(rest.begin(), count, out.begin());
    out = out.subspan(count);
    offset += static_cast<int64_t>(count);
  }
}

}  // namespace tensord::server
