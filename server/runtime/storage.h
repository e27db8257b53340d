// The bytes of tensors, wherever they are.
#pragma once

#include <absl/status/statusor.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "backends/device.h"
#include "core/base/mutex.h"
#include "server/runtime/holdings.h"
#include "server/runtime/host_memory.h"
#include "server/store/spill_file.h"

namespace tensord::server {

using backends::Memory;

enum class Tier : uint8_t { kDevice, kHost, kDisk };

class Storage;

// Keeps a storage's bytes on their device, and keeps any other execution from overwriting them.
class Hold {
 public:
  Hold(Hold&&) = default;
  Hold& operator=(Hold&& other) noexcept {
    storage_.swap(other.storage_);
    return *this;
  }
  ~Hold();

  const std::shared_ptr<Storage>& storage() const { return storage_; }
  Memory& memory() const;

 private:
  friend class Storage;

  explicit Hold(std::shared_ptr<Storage> storage) : storage_(std::move(storage)) {}

  std::shared_ptr<Storage> storage_;
};

// The bytes of one tensor, which belong on one device. Thread-safe.
//
// Three things count, each for itself:
// - A shared pointer keeps the object alive, and no more.
// - A StorageRef says that someone still needs the value. Handles, names and downloads have one.
// - A Hold says that someone is using the device's memory. What no one holds may be moved.
class Storage : public std::enable_shared_from_this<Storage> {
 public:
  // Scratch is never worth moving.
  enum class Use : uint8_t { kTensor, kScratch };

  // New bytes, at the owner's cost. One attempt, which moves nothing to make room.
  static absl::StatusOr<Hold> Allocate(std::shared_ptr<SessionHoldings> owner,
                                       backends::Device& device, int64_t bytes,
                                       Use use = Use::kTensor);
  static std::shared_ptr<Storage> OnDisk(std::shared_ptr<SessionHoldings> owner,
                                         backends::Device& device,
                                         std::shared_ptr<const Extent> extent);
  // Only for those two.
  Storage(std::shared_ptr<SessionHoldings> owner, backends::Device& device, int64_t bytes, Use use);
  ~Storage();

  backends::Device& device() const { return device_; }
  int64_t size() const { return size_; }
  Use use() const { return use_; }
  const std::shared_ptr<SessionHoldings>& owner() const { return owner_; }
  // The fastest that has the bytes.
  Tier tier() const { return tier_; }
  bool is_held() const { return holds_ > 0; }
  Clock::time_point last_use() const { return last_use_.load(std::memory_order_relaxed); }
  void NoteUse(Clock::time_point now) { last_use_.store(now, std::memory_order_relaxed); }

  // Nothing if the bytes are not on the device; a Spiller brings them back.
  std::optional<Hold> TryToHold();
  // Whether only one StorageRef needs the value, and no one is reading it.
  bool CanBeDonated() const { return references_ == 1 && holds_ <= 0; }
  // The same as TryToHold, but nothing unless it can be donated. Call Overwrite before writing.
  std::optional<Hold> TryToHoldForDonation();
  // For its only holder: forgets the copy on disk.
  void Overwrite() ABSL_LOCKS_EXCLUDED(mutex_) {
    if (has_extent_) SetExtent(nullptr);
  }

  // Reads from wherever the bytes are, and does not move them. The caller has a StorageRef. Blocks.
  absl::Status Read(int64_t offset, std::span<std::byte> out) ABSL_LOCKS_EXCLUDED(mutex_);

  // Null unless the bytes are in a file of the state folder that has not been set aside.
  std::shared_ptr<const Extent> extent() const ABSL_LOCKS_EXCLUDED(mutex_);
  // Says that they are there too.
  void SetExtent(std::shared_ptr<const Extent> extent) ABSL_LOCKS_EXCLUDED(mutex_);

  // Only the device's Spiller calls these, which block. After an error nothing has changed. The
  // first two fail with ABORTED if the storage is held.
  absl::Status MoveToHost(std::shared_ptr<HostMemory> host) ABSL_LOCKS_EXCLUDED(mutex_);
  absl::Status MoveToDisk(SpillFile& file) ABSL_LOCKS_EXCLUDED(mutex_);
  absl::StatusOr<Hold> MoveToDevice() ABSL_LOCKS_EXCLUDED(mutex_);
  // Any Spiller may call this one. It fails with ABORTED unless the bytes are on the host.
  absl::Status MoveFromHostToDisk(SpillFile& file) ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  friend class Hold;
  friend class StorageList;
  friend class StorageRef;

  // Values of `holds_`.
  static constexpr int32_t kLeaving = -1;  // The device, whose copy is being read.
  static constexpr int32_t kAway = -2;

  struct Copies {
    std::shared_ptr<const HostCopy> on_host;
    std::shared_ptr<const Extent> on_disk;
  };

  Copies copies() const ABSL_LOCKS_EXCLUDED(mutex_);
  // `copy` runs while no one can take a hold, and leaves the bytes in `tier`.
  absl::Status LeaveDevice(Tier tier, absl::FunctionRef<absl::Status()> copy);
  absl::Status WriteToDisk(SpillFile& file, bool is_on_device);
  absl::Status ReadFromDevice(int64_t offset, std::span<std::byte> out) const;
  absl::Status FillFromDisk(const Extent& extent, Memory& memory) const;
  // Adds its bytes, times `sign`, to the tenant's counts for a tier.
  void CountIn(Tier tier, int64_t sign) const;
  void SetTier(Tier tier);

  const std::shared_ptr<SessionHoldings> owner_;
  backends::Device& device_;
  SessionHoldings::OnDevice& counts_;
  const int64_t size_;
  const Use use_;
  size_t place_ = 0;  // In its list, whose lock guards it.

  std::atomic<int32_t> references_ = 0;
  std::atomic<int32_t> holds_ = kAway;
  std::atomic<Tier> tier_ = Tier::kDevice;
  std::atomic<Clock::time_point> last_use_{};
  std::atomic_flag is_leaving_host_;      // Set by whoever moves bytes that are not on the device.
  std::atomic<bool> has_extent_ = false;  // False only if `copies_` has none.
  // Only whoever has a hold, or has made `holds_` negative, may use it.
  std::unique_ptr<Memory> memory_;

  mutable Mutex mutex_;
  Copies copies_ ABSL_GUARDED_BY(mutex_);
};

inline Hold::~Hold() {
  if (storage_ != nullptr) --storage_->holds_;
}

inline Memory& Hold::memory() const { return *storage_->memory_; }

// Keeps a storage's value from being overwritten, but lets its bytes move.
class StorageRef {
 public:
  StorageRef() = default;
  explicit StorageRef(std::shared_ptr<Storage> storage) : storage_(std::move(storage)) {
    if (storage_ != nullptr) ++storage_->references_;
  }
  StorageRef(const StorageRef& other) : StorageRef(other.storage_) {}
  StorageRef(StorageRef&&) = default;
  StorageRef& operator=(StorageRef other) noexcept {
    storage_.swap(other.storage_);
    return *this;
  }
  ~StorageRef() {
    if (storage_ != nullptr) --storage_->references_;
  }

  const std::shared_ptr<Storage>& get() const { return storage_; }
  Storage* operator->() const { return storage_.get(); }

 private:
  std::shared_ptr<Storage> storage_;
};

// All storages of one device. Thread-safe.
class StorageList {
 public:
  std::vector<std::shared_ptr<Storage>> Snapshot() const ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  friend class Storage;

  void Add(Storage& storage) ABSL_LOCKS_EXCLUDED(mutex_);
  void Remove(Storage& storage) ABSL_LOCKS_EXCLUDED(mutex_);

  mutable Mutex mutex_;
  std::vector<Storage*> storages_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tensord::server
