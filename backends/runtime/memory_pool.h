#pragma once

#include <absl/status/statusor.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

#include "backends/device.h"

namespace tensord::backends {

class MemoryPool;

// Every Memory that a real device hands out.
class PooledMemory final : public Memory {
 public:
  PooledMemory(MemoryPool& pool, std::byte* address, int64_t size, MemoryAccount* account)
      : pool_(pool), address_(address), size_(size), account_(account) {}
  ~PooledMemory() override;

  static const PooledMemory& Of(const Memory& memory) {
    return static_cast<const PooledMemory&>(memory);
  }

  int64_t size() const override { return size_; }
  std::byte* host_data() const override;
  std::byte* address() const { return address_; }

  // On a GPU, the Timeline's tick of the last work that wrote here.
  std::atomic<int64_t>& last_write() const { return last_write_; }

 private:
  MemoryPool& pool_;
  std::byte* address_;
  int64_t size_;
  MemoryAccount* account_;
  mutable std::atomic<int64_t> last_write_ = 0;
};

// Keeps freed blocks, by size class, for the next request. Of a class it always hands out the
// lowest address, so that a steady loop sees the same addresses again. A block is cleared when it
// passes to another account. Thread-safe.
class MemoryPool {
 public:
  MemoryPool(std::string device_name, int64_t limit_bytes, std::unique_ptr<BlockSource> source);
  ~MemoryPool();

  absl::StatusOr<std::unique_ptr<Memory>> Allocate(int64_t bytes, MemoryAccount* account,
                                                   QuotaCheck check = QuotaCheck::kNew);
  int64_t used_bytes() const;
  int64_t peak_bytes() const;
  void CountOthersUse(int64_t bytes);
  void Trim();
  void TrimUnused();

 private:
  friend class PooledMemory;

  struct FreeBlock {
    std::byte* address = nullptr;
    const MemoryAccount* last_account = nullptr;
    bool is_unused = false;  // Since the last TrimUnused.
  };

  // Counts `bytes` as used, and gives a pooled block or one with no address.
  absl::StatusOr<FreeBlock> Reserve(int64_t bytes, MemoryAccount* account, QuotaCheck check);
  absl::StatusOr<std::byte*> ObtainBlock(int64_t bytes);
  bool HoldsTooMuch() const;
  // The block has no address if none was obtained.
  void Return(FreeBlock block, int64_t bytes, MemoryAccount* account);

  const std::string device_name_;
  const int64_t limit_bytes_;
  const std::unique_ptr<BlockSource> source_;

  mutable std::mutex mutex_;
  // Min-heaps. Unlike Abseil's, this table stays whole if there is no memory to grow it.
  std::unordered_map<int64_t, std::vector<FreeBlock>> free_blocks_;
  int64_t used_bytes_ = 0;
  int64_t peak_used_bytes_ = 0;
  int64_t pooled_bytes_ = 0;
};

// Fails unless [offset, offset + bytes) lies within the memory.
absl::Status CheckRange(const Memory& memory, int64_t offset, size_t bytes);

}  // namespace tensord::backends
