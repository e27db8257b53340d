#include "backends/runtime/memory_pool.h"

#include <absl/strings/str_format.h>

#include <algorithm>
#include <bit>
#include <functional>
#include <utility>

#include "backends/runtime/arithmetic.h"
#include "core/base/status_macros.h"

namespace tensord::backends {
namespace {

// The pool may always keep this much, and otherwise as much as was ever in use at once.
constexpr int64_t kAlwaysPooledBytes = int64_t{64} << 20;

// Eight classes to each doubling, but never more than 2 MiB apart.
int64_t SizeClass(int64_t bytes) {
  const auto spacing = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(bytes)) / 8);
  return RoundUp(std::max<int64_t>(bytes, 1),
                 std::clamp(spacing, kBufferAlignment, int64_t{2} << 20));
}

// A block is never smaller, and an account could otherwise hold millions for next to nothing.
int64_t ChargeFor(int64_t bytes) { return std::max(bytes, kBufferAlignment); }

}  // namespace

PooledMemory::~PooledMemory() { pool_.Return({address_, account_}, size_, account_); }

std::byte* PooledMemory::host_data() const {
  return pool_.source_->is_host_memory() ? address_ : nullptr;
}

MemoryPool::MemoryPool(std::string device_name, int64_t limit_bytes,
                       std::unique_ptr<BlockSource> source)
    : device_name_(std::move(device_name)), limit_bytes_(limit_bytes), source_(std::move(source)) {}

MemoryPool::~MemoryPool() { Trim(); }

absl::StatusOr<std::unique_ptr<Memory>> MemoryPool::Allocate(int64_t bytes, MemoryAccount* account,
                                                             QuotaCheck check) {
  if (bytes < 0) {
    return absl::InvalidArgumentError(absl::StrFormat("cannot allocate %d bytes", bytes));
  }
  TD_ASSIGN_OR_RETURN(const FreeBlock pooled, Reserve(bytes, account, check));
  absl::StatusOr<std::byte*> block = pooled.address;
  if (pooled.address == nullptr) {
    block = ObtainBlock(bytes);
  } else if (pooled.last_account != account) {
    const absl::Status cleared = source_->Clear(pooled.address, SizeClass(bytes));
    if (!cleared.ok()) block = cleared;
  }
  if (block.ok()) return std::make_unique<PooledMemory>(*this, *block, bytes, account);
  Return(pooled, bytes, account);
  return block.status();
}

int64_t MemoryPool::used_bytes() const {
  const std::lock_guard lock(mutex_);
  return used_bytes_;
}

int64_t MemoryPool::peak_bytes() const {
  const std::lock_guard lock(mutex_);
  return std::max(peak_used_bytes_, used_bytes_);
}

void MemoryPool::CountOthersUse(int64_t bytes) {
  const std::lock_guard lock(mutex_);
  used_bytes_ += bytes;
}

void MemoryPool::Trim() {
  decltype(free_blocks_) classes;
  {
    const std::lock_guard lock(mutex_);
    classes.swap(free_blocks_);
    pooled_bytes_ = 0;
  }
  for (const auto& [bytes, blocks] : classes) {
    for (const FreeBlock& block : blocks) source_->Release(block.address, bytes);
  }
}

void MemoryPool::TrimUnused() {
  std::vector<std::pair<std::byte*, int64_t>> unused;
  {
    const std::lock_guard lock(mutex_);
    for (auto& [bytes, blocks] : free_blocks_) {
      for (const FreeBlock& block : blocks) {
        if (block.is_unused) unused.emplace_back(block.address, bytes);
      }
      pooled_bytes_ -=
          bytes * static_cast<int64_t>(std::erase_if(blocks, std::mem_fn(&FreeBlock::is_unused)));
      for (FreeBlock& block : blocks) block.is_unused = true;
      std::ranges::make_heap(blocks, std::greater{}, &FreeBlock::address);
    }
  }
  for (const auto& [address, bytes] : unused) source_->Release(address, bytes);
}

absl::StatusOr<MemoryPool::FreeBlock> MemoryPool::Reserve(int64_t bytes, MemoryAccount* account,
                                                          QuotaCheck check) {
  const std::lock_guard lock(mutex_);
  if (account != nullptr && check == QuotaCheck::kNew && ChargeFor(bytes) > account->FreeQuota() &&
      account->quota_bytes < std::numeric_limits<int64_t>::max()) {
    return absl::ResourceExhaustedError(absl::StrFormat(
        "%s would pass its quota of memory on %s: %d bytes were asked for, with %d of %d in use",
        account->holder, device_name_, ChargeFor(bytes),
        account->used_bytes + account->spilled_bytes, account->quota_bytes.load()));
  }
  if (bytes > limit_bytes_ - used_bytes_) {
    return absl::ResourceExhaustedError(
        absl::StrFormat("%s is out of memory: %d bytes were asked for, with %d of %d in use",
                        device_name_, bytes, used_bytes_, limit_bytes_));
  }
  used_bytes_ += bytes;
  if (account != nullptr) account->used_bytes += ChargeFor(bytes);
  peak_used_bytes_ = std::max(peak_used_bytes_, used_bytes_);
  const auto found = free_blocks_.find(SizeClass(bytes));
  if (found == free_blocks_.end() || found->second.empty()) return FreeBlock{};
  std::vector<FreeBlock>& blocks = found->second;
  std::ranges::pop_heap(blocks, std::greater{}, &FreeBlock::address);
  const FreeBlock block = blocks.back();
  blocks.pop_back();
  pooled_bytes_ -= found->first;
  return block;
}

absl::StatusOr<std::byte*> MemoryPool::ObtainBlock(int64_t bytes) {
  if (HoldsTooMuch()) Trim();
  TD_ASSIGN_OR_RETURN(std::byte * block, source_->Obtain(SizeClass(bytes)));
  if (block != nullptr) return block;
  Trim();
  TD_ASSIGN_OR_RETURN(block, source_->Obtain(SizeClass(bytes)));
  if (block != nullptr) return block;
  return absl::ResourceExhaustedError(
      absl::StrFormat("%s is out of memory: the system refused %d bytes, with %d of %d in use",
                      device_name_, bytes, used_bytes() - bytes, limit_bytes_));
}

bool MemoryPool::HoldsTooMuch() const {
  const std::lock_guard lock(mutex_);
  return pooled_bytes_ >
         std::min(limit_bytes_ - used_bytes_, std::max(peak_used_bytes_, kAlwaysPooledBytes));
}

void MemoryPool::Return(FreeBlock block, int64_t bytes, MemoryAccount* account) {
  const std::lock_guard lock(mutex_);
  used_bytes_ -= bytes;
  if (account != nullptr) account->used_bytes -= ChargeFor(bytes);
  if (block.address == nullptr) return;
  const int64_t size_class = SizeClass(bytes);
  std::vector<FreeBlock>& blocks = free_blocks_[size_class];
  blocks.push_back(block);
  std::ranges::push_heap(blocks, std::greater{}, &FreeBlock::address);
  pooled_bytes_ += size_class;
}

absl::Status CheckRange(const Memory& memory, int64_t offset, size_t bytes) {
  if (offset >= 0 && offset <= memory.size() &&
      std::cmp_less_equal(bytes, memory.size() - offset)) {
    return absl::OkStatus();
  }
  return absl::OutOfRangeError(absl::StrFormat(
      "%d bytes at offset %d do not lie within a buffer of %d", bytes, offset, memory.size()));
}

}  // namespace tensord::backends
