#include "server/runtime/storage.h"

#include <absl/cleanup/cleanup.h>

#include <algorithm>

#include "core/base/status_macros.h"
#include "proto/wire/framing.h"

namespace tensord::server {
namespace {

// Waits for a flag to be clear, and keeps it set. A mutex in each of millions of storages would be
// forty times the size.
class FlagTurn {
 public:
  explicit FlagTurn(std::atomic_flag& flag) : flag_(flag) {
    while (flag_.test_and_set()) flag_.wait(true);
  }
  ~FlagTurn() {
    flag_.clear();
    flag_.notify_all();
  }

 private:
  std::atomic_flag& flag_;
};

}  // namespace

absl::StatusOr<Hold> Storage::Allocate(std::shared_ptr<SessionHoldings> owner,
                                       backends::Device& device, int64_t bytes, Use use) {
  TD_ASSIGN_OR_RETURN(std::unique_ptr<Memory> memory,
                      device.Allocate(bytes, &owner->AccountOn(device)));
  auto storage = std::make_shared<Storage>(std::move(owner), device, bytes, use);
  storage->memory_ = std::move(memory);
  storage->holds_.store(1, std::memory_order_relaxed);
  storage->counts_.usage->storages->Add(*storage);
  return Hold(std::move(storage));
}

std::shared_ptr<Storage> Storage::OnDisk(std::shared_ptr<SessionHoldings> owner,
                                         backends::Device& device,
                                         std::shared_ptr<const Extent> extent) {
  auto storage = std::make_shared<Storage>(std::move(owner), device, extent->size(), Use::kTensor);
  storage->SetExtent(std::move(extent));
  storage->SetTier(Tier::kDisk);
  storage->counts_.usage->storages->Add(*storage);
  return storage;
}

Storage::Storage(std::shared_ptr<SessionHoldings> owner, backends::Device& device, int64_t bytes,
                 Use use)
    : owner_(std::move(owner)),
      device_(device),
      counts_(owner_->On(device)),
      size_(bytes),
      use_(use) {
  counts_.bytes += size_;
  counts_.charged_bytes += MemorySize::OfBlock(size_).charged_bytes;
}

Storage::~Storage() {
  counts_.usage->storages->Remove(*this);
  // Whoever sees the owner's counts fall must find the memory free.
  memory_.reset();
  copies_ = {};
  CountIn(tier_, -1);
  counts_.bytes -= size_;
  counts_.charged_bytes -= MemorySize::OfBlock(size_).charged_bytes;
}

void Storage::CountIn(Tier tier, int64_t sign) const {
  if (tier == Tier::kDevice) return;  // The device counts for itself.
  DeviceUsage& usage = *counts_.usage;
  (tier == Tier::kHost ? usage.host_bytes : usage.disk_bytes) += sign * size_;
  usage.memory.spilled_bytes += sign * MemorySize::OfBlock(size_).charged_bytes;
}

void Storage::SetTier(Tier tier) {
  CountIn(tier, 1);
  CountIn(tier_.exchange(tier), -1);
}

std::optional<Hold> Storage::TryToHold() {
  for (int32_t holds = holds_; holds >= 0;) {
    if (holds_.compare_exchange_weak(holds, holds + 1)) return Hold(shared_from_this());
  }
  return std::nullopt;
}

std::optional<Hold> Storage::TryToHoldForDonation() {
  int32_t none = 0;
  if (references_ != 1 || !holds_.compare_exchange_strong(none, 1)) return std::nullopt;
  return Hold(shared_from_this());
}

Storage::Copies Storage::copies() const {
  const MutexLock lock(mutex_);
  return copies_;
}

std::shared_ptr<const Extent> Storage::extent() const {
  std::shared_ptr<const Extent> extent = copies().on_disk;
  return extent != nullptr && extent->file()->health().ok() ? extent : nullptr;
}

void Storage::SetExtent(std::shared_ptr<const Extent> extent) {
  const MutexLock lock(mutex_);
  has_extent_ = extent != nullptr;
  copies_.on_disk.swap(extent);
}

absl::Status Storage::ReadFromDevice(int64_t offset, std::span<std::byte> out) const {
  const std::byte* data = memory_->host_data();
  if (data == nullptr) return device_.Read(*memory_, offset, out);
  wire::CopyFromFar(wire::Bytes(data + offset, out.size()), out.data());
  return {};
}

absl::Status Storage::Read(int64_t offset, std::span<std::byte> out) {
  while (true) {
    if (const std::optional<Hold> hold = TryToHold()) return ReadFromDevice(offset, out);
    holds_.wait(kLeaving);
    const Copies away = copies();
    if (away.on_host != nullptr) {
      away.on_host->Read(offset, out);
      return {};
    }
    if (away.on_disk != nullptr) return away.on_disk->Read(offset, out);
    // It has just come back.
  }
}

absl::Status Storage::LeaveDevice(Tier tier, absl::FunctionRef<absl::Status()> copy) {
  int32_t none = 0;
  if (!holds_.compare_exchange_strong(none, kLeaving)) return absl::AbortedError("it is in use");
  const absl::Cleanup settle = [this] {
    holds_ = memory_ == nullptr ? kAway : 0;
    holds_.notify_all();
  };
  TD_RETURN_IF_ERROR(copy());
  SetTier(tier);
  memory_.reset();
  return {};
}

absl::Status Storage::MoveToHost(std::shared_ptr<HostMemory> host) {
  return LeaveDevice(Tier::kHost, [&]() -> absl::Status {
    TD_ASSIGN_OR_RETURN(auto copy, HostCopy::Of(device_, *memory_, std::move(host)));
    const MutexLock lock(mutex_);
    copies_.on_host = std::move(copy);
    return {};
  });
}

absl::Status Storage::WriteToDisk(SpillFile& file, bool is_on_device) {
  if (extent() != nullptr) return {};
  std::shared_ptr<Extent> written = file.Allocate(size_, DiskUse::kSpilling).value_or(nullptr);
  // That is no fault of the folder, which stays in use.
  if (written == nullptr) return absl::AbortedError("a publish or another device took the room");
  TD_RETURN_IF_ERROR(written->Write([&](int64_t offset, std::span<std::byte> out) {
    return is_on_device ? ReadFromDevice(offset, out) : Read(offset, out);
  }));
  if (extent() == nullptr) SetExtent(std::move(written));  // It may have been published meanwhile.
  return {};
}

absl::Status Storage::MoveToDisk(SpillFile& file) {
  return LeaveDevice(Tier::kDisk, [&] { return WriteToDisk(file, /*is_on_device=*/true); });
}

absl::Status Storage::MoveFromHostToDisk(SpillFile& file) {
  const FlagTurn turn(is_leaving_host_);
  if (tier_ != Tier::kHost) return absl::AbortedError("it has moved");
  TD_RETURN_IF_ERROR(WriteToDisk(file, /*is_on_device=*/false));
  SetTier(Tier::kDisk);
  std::shared_ptr<const HostCopy> dropped;  // After the lock.
  const MutexLock lock(mutex_);
  dropped.swap(copies_.on_host);
  return {};
}

absl::Status Storage::FillFromDisk(const Extent& extent, Memory& memory) const {
  if (std::byte* data = memory.host_data()) return extent.Read(0, std::span(data, size_));
  std::vector<std::byte> buffer(std::min(size_, Extent::kPieceBytes));
  for (int64_t offset = 0; offset < size_; offset += Extent::kPieceBytes) {
    const std::span piece(buffer.data(), std::min(Extent::kPieceBytes, size_ - offset));
    TD_RETURN_IF_ERROR(extent.Read(offset, piece));
    TD_RETURN_IF_ERROR(device_.Write(piece, memory, offset));
  }
  return {};
}

absl::StatusOr<Hold> Storage::MoveToDevice() {
  if (std::optional<Hold> hold = TryToHold()) return *std::move(hold);
  const FlagTurn turn(is_leaving_host_);
  TD_ASSIGN_OR_RETURN(
      std::unique_ptr<Memory> memory,
      device_.Allocate(size_, &counts_.usage->memory, backends::QuotaCheck::kAlreadyCounted));
  const Copies away = copies();
  TD_RETURN_IF_ERROR(away.on_host != nullptr ? away.on_host->CopyTo(device_, *memory)
                                             : FillFromDisk(*away.on_disk, *memory));
  memory_ = std::move(memory);
  SetTier(Tier::kDevice);
  {
    const MutexLock lock(mutex_);
    copies_.on_host.reset();
    if (copies_.on_disk != nullptr && !copies_.on_disk->file()->is_durable())
      copies_.on_disk.reset();
  }
  holds_ = 1;
  return Hold(shared_from_this());
}

std::vector<std::shared_ptr<Storage>> StorageList::Snapshot() const {
  std::vector<std::shared_ptr<Storage>> alive;
  const MutexLock lock(mutex_);
  alive.reserve(
      storages_.size());  // Dropping a storage takes the lock, so nothing below may throw.
  for (Storage* storage : storages_) {
    if (auto kept = storage->weak_from_this().lock()) alive.push_back(std::move(kept));
  }
  return alive;
}

void StorageList::Add(Storage& storage) {
  const MutexLock lock(mutex_);
  storage.place_ = storages_.size();
  storages_.push_back(&storage);
}

void StorageList::Remove(Storage& storage) {
  const MutexLock lock(mutex_);
  // There may have been no memory to add it.
  if (storage.place_ >= storages_.size() || storages_[storage.place_] != &storage) return;
  storages_.back()->place_ = storage.place_;
  storages_[storage.place_] = storages_.back();
  storages_.pop_back();
}

}  // namespace tensord::server
