#include "server/session/handle_table.h"

#include <absl/strings/str_format.h>

#include <algorithm>
#include <random>
#include <utility>

#include "core/base/status_macros.h"
#include "proto/wire/protocol.h"
#include "server/runtime/out_of_memory.h"

namespace tensord::server {
namespace {

// A smaller table grows whenever released entries have used up its free slots.
constexpr size_t kFewestHandleSlots = 31;

uint64_t RandomFirstHandle() {
  std::random_device random;
  return wire::kFirstDaemonHandle +
         std::uniform_int_distribution<uint64_t>(0, wire::kFirstDaemonHandle / 2)(random);
}

absl::Status UnknownHandle(const char* kind, uint64_t handle) {
  return absl::NotFoundError(absl::StrFormat(
      "this session has no %s with handle %d; it may have been released, or belong to a session "
      "that has ended",
      kind, handle));
}

}  // namespace

HandleTable::HandleTable(int64_t max_handles, Quota& tenant_handles)
    : max_handles_(max_handles),
      tenant_handles_(tenant_handles),
      next_handle_(RandomFirstHandle()) {}

absl::Status HandleTable::Claim(std::span<const uint64_t> handles) {
  if (handles.empty()) return {};
  if (absl::Status room = Reserve(handles.size()); !room.ok()) {
    first_refused_ = std::min(first_refused_, std::ranges::min(handles));
    last_refused_ = std::max(last_refused_, std::ranges::max(handles));
    return refusal_ = std::move(room);
  }
  for (size_t i = 0; i < handles.size(); ++i) {
    const uint64_t handle = handles[i];
    const bool in_range = handle != 0 && handle < wire::kFirstDaemonHandle;
    if (in_range && entries_.try_emplace(handle).second) {
      tenant_handles_.Add(1);
      continue;
    }
    Release(handles.first(i)).IgnoreError();
    if (in_range) return absl::AlreadyExistsError(absl::StrFormat("handle %d is in use", handle));
    return absl::InvalidArgumentError(
        absl::StrFormat("a new handle must lie in [1, 2^62), got %d", handle));
  }
  return {};
}

// Abseil's table is faster than the standard one, but is left corrupt if it fails to grow. So it is
// replaced by a larger one before it is full enough to grow by itself, which is at 25/32.
absl::Status HandleTable::Reserve(size_t count) {
  TD_RETURN_IF_ERROR(CheckRoom(count));
  const size_t wanted = entries_.size() + count;
  if (wanted <= entries_.capacity() / 4 * 3) return {};
  return UnlessOutOfMemory([&] {
    decltype(entries_) larger(/*bucket_count=*/std::max(wanted + wanted / 2, kFewestHandleSlots));
    for (auto& [handle, entry] : entries_) larger.try_emplace(handle, std::move(entry));
    entries_.swap(larger);
    return absl::OkStatus();
  });
}

absl::Status HandleTable::CheckRoom(size_t count) const {
  if (std::cmp_less_equal(entries_.size() + count, max_handles_)) {
    return tenant_handles_.CheckRoom(static_cast<int64_t>(count));
  }
  return absl::ResourceExhaustedError(absl::StrFormat(
      "the session holds %d tensors and programs, and %d more would pass the limit max-handles of "
      "%d",
      entries_.size(), count, max_handles_));
}

absl::StatusOr<HandleTable::Room> HandleTable::SetAside(size_t count) {
  TD_RETURN_IF_ERROR(CheckRoom(*set_aside_ + count));
  *set_aside_ += count;
  return Room(nullptr, [total = set_aside_, count](void*) { *total -= count; });
}

uint64_t HandleTable::Add(Entry entry) {
  while (entries_.contains(next_handle_)) ++next_handle_;  // An earlier run may have picked it.
  Restore(next_handle_, std::move(entry));
  return next_handle_++;
}

void HandleTable::Restore(uint64_t handle, Entry entry) {
  Bind(handle, std::move(entry));
  tenant_handles_.Add(1);
}

template <typename T>
absl::StatusOr<std::shared_ptr<T>> HandleTable::Find(uint64_t handle, const char* kind) const {
  if (const auto found = entries_.find(handle); found != entries_.end()) {
    if (const auto* value = std::get_if<std::shared_ptr<T>>(&found->second)) return *value;
    const auto* poison = std::get_if<absl::Status>(&found->second);
    if (poison != nullptr && !poison->ok()) return *poison;
  } else if (handle >= first_refused_ && handle <= last_refused_) {
    return refusal_;
  }
  return UnknownHandle(kind, handle);
}

absl::StatusOr<std::shared_ptr<Buffer>> HandleTable::FindTensor(uint64_t handle) const {
  return Find<Buffer>(handle, "tensor");
}

absl::StatusOr<std::shared_ptr<Program>> HandleTable::FindProgram(uint64_t handle) const {
  return Find<Program>(handle, "program");
}

HandleTable::Totals HandleTable::Count() const {
  Totals totals;
  for (const auto& [handle, entry] : entries_) {
    if (std::holds_alternative<std::shared_ptr<Program>>(entry)) ++totals.programs;
    const auto* buffer = std::get_if<std::shared_ptr<Buffer>>(&entry);
    if (buffer == nullptr || !(*buffer)->is_set()) continue;
    const absl::StatusOr<std::shared_ptr<Storage>> storage = (*buffer)->storage();
    if (!storage.ok()) continue;
    ++totals.tensors;
    totals.tensor_bytes += (*storage)->size();
    const Tier tier = (*storage)->tier();
    if (tier != Tier::kDevice)
      (tier == Tier::kHost ? totals.host_bytes : totals.disk_bytes) += (*storage)->size();
  }
  return totals;
}

absl::Status HandleTable::Release(std::span<const uint64_t> handles) {
  absl::Status status;
  const int64_t before = size();
  for (const uint64_t handle : handles) {
    if (entries_.erase(handle) == 0 && status.ok()) {
      status = UnknownHandle("tensor or program", handle);
    }
  }
  tenant_handles_.Add(size() - before);
  return status;
}

void HandleTable::Clear() {
  tenant_handles_.Add(-size());
  entries_ = {};
}

}  // namespace tensord::server
