// What a session's handles name.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/status/statusor.h>

#include <atomic>
#include <cstdint>
#include <limits>
#include <memory>
#include <span>
#include <variant>

#include "server/runtime/buffer.h"
#include "server/runtime/quota.h"
#include "server/session/programs.h"

namespace tensord::server {

// Not thread-safe.
class HandleTable {
 public:
  // A status is the error of the request that should have made the tensor.
  using Entry = std::variant<absl::Status, std::shared_ptr<Buffer>, std::shared_ptr<Program>>;

  // Stands for handles that are yet to be picked, until its last copy goes, on any thread.
  using Room = std::shared_ptr<void>;

  // Of tensors that have their memory, and of programs.
  struct Totals {
    int64_t tensors = 0;
    int64_t tensor_bytes = 0;
    int64_t programs = 0;
    // Parts of `tensor_bytes`.
    int64_t host_bytes = 0;
    int64_t disk_bytes = 0;
  };

  // Its entries also count against `tenant_handles` until Clear.
  HandleTable(int64_t max_handles, Quota& tenant_handles);

  // Takes all of the handles that a client has picked, or none. Each must then be bound. If there
  // is no room for them, using one gives that error, although none is kept.
  absl::Status Claim(std::span<const uint64_t> handles);
  void Bind(uint64_t handle, Entry entry) { entries_[handle] = std::move(entry); }
  // Checks the limits, and takes the memory for `count` more entries.
  absl::Status Reserve(size_t count);
  // Checks the limits, counting also all that is set aside already.
  absl::StatusOr<Room> SetAside(size_t count);
  // Picks a handle that no other session, and no other run of the daemon, is likely to have used.
  // Call Reserve first.
  uint64_t Add(Entry entry);

  absl::StatusOr<std::shared_ptr<Buffer>> FindTensor(uint64_t handle) const;
  absl::StatusOr<std::shared_ptr<Program>> FindProgram(uint64_t handle) const;

  int64_t size() const { return std::ssize(entries_); }
  Totals Count() const;
  const absl::flat_hash_map<uint64_t, Entry>& entries() const { return entries_; }
  // Binds a handle of a saved session, whatever the limits.
  void Restore(uint64_t handle, Entry entry);

  // Releases the others even if one is NOT_FOUND.
  absl::Status Release(std::span<const uint64_t> handles);
  void Clear();

 private:
  absl::Status CheckRoom(size_t count) const;
  template <typename T>
  absl::StatusOr<std::shared_ptr<T>> Find(uint64_t handle, const char* kind) const;

  const int64_t max_handles_;
  Quota& tenant_handles_;
  uint64_t next_handle_;
  // The range of the handles for which there was no room, and the latest such error.
  uint64_t first_refused_ = std::numeric_limits<uint64_t>::max();
  uint64_t last_refused_ = 0;
  absl::Status refusal_;
  const std::shared_ptr<std::atomic<size_t>> set_aside_ = std::make_shared<std::atomic<size_t>>();
  absl::flat_hash_map<uint64_t, Entry> entries_;
};

}  // namespace tensord::server
