#include "backends/gpu/pinned_blocks.h"

#include <cstring>
#include <map>
#include <mutex>
#include <utility>

namespace tensord::backends {
namespace {

class PinnedBlockSource final : public BlockSource {
 public:
  explicit PinnedBlockSource(Driver& driver) : driver_(driver) {}

  bool is_host_memory() const override { return true; }

  absl::StatusOr<std::byte*> Obtain(int64_t bytes) override {
    absl::StatusOr<Owned<std::byte>> block = driver_.AllocatePinned(bytes);
    if (!block.ok()) return nullptr;
    std::byte* address = block->get();
    const std::lock_guard lock(mutex_);
    blocks_.emplace(address, *std::move(block));
    return address;
  }

  absl::Status Clear(std::byte* block, int64_t bytes) override {
    std::memset(block, 0, bytes);
    return {};
  }

  void Release(std::byte* block, int64_t /*bytes*/) override {
    std::unique_lock lock(mutex_);
    const auto freed_after_the_lock = blocks_.extract(block);
    lock.unlock();
  }

 private:
  Driver& driver_;
  std::mutex mutex_;
  std::map<std::byte*, Owned<std::byte>> blocks_;
};

}  // namespace

std::unique_ptr<BlockSource> MakePinnedBlockSource(Driver& driver) {
  return std::make_unique<PinnedBlockSource>(driver);
}

}  // namespace tensord::backends
