#include "server/session/name_store.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <utility>

#include "core/array/packing.h"
#include "core/base/status_macros.h"
#include "proto/wire/protocol.h"
#include "server/telemetry/log.h"

namespace tensord::server {
namespace {

constexpr size_t kMaxNameBytes = 1024;
constexpr int64_t kMaxTextBytes = int64_t{64} << 20;

// As in a listing, which repeats the name with each key.
int64_t TextBytes(const std::string& name, const StoredTensors& tensors) {
  int64_t bytes = 0;
  for (const auto& [key, tensor] : tensors) bytes += std::ssize(name) + std::ssize(key);
  return bytes;
}

absl::Status UnknownName(const std::string& name) {
  return absl::NotFoundError(absl::StrCat("nothing is published as ", wire::Quoted(name)));
}

}  // namespace

absl::Status CheckNameLength(const std::string& name) {
  if (name.size() <= kMaxNameBytes) return {};
  return absl::InvalidArgumentError(absl::StrFormat("%s has %d bytes; a name may have at most %d",
                                                    wire::Quoted(name), name.size(),
                                                    kMaxNameBytes));
}

int64_t FileBytes(const StoredTensors& tensors) {
  int64_t bytes = 0;
  for (const auto& [key, tensor] : tensors) bytes += DeviceBytes(*tensor.shape);
  return bytes;
}

absl::Status NameStore::CheckRoom(const std::string& name, const StoredTensors& tensors) {
  const MutexLock lock(mutex_);
  const auto old = names_.find(name);
  int64_t count = tensor_count_ + std::ssize(tensors);
  int64_t text_bytes = text_bytes_ + TextBytes(name, tensors);
  int64_t file_bytes = file_bytes_ + FileBytes(tensors);
  if (old != names_.end()) {
    file_bytes -= FileBytes(*old->second.tensors);
    count -= std::ssize(*old->second.tensors);
    text_bytes -= TextBytes(name, *old->second.tensors);
  }
  if (count > max_tensors_) {
    return absl::ResourceExhaustedError(absl::StrFormat(
        "%d published tensors would pass the limit max-handles of %d", count, max_tensors_));
  }
  if (text_bytes > kMaxTextBytes) {
    return absl::ResourceExhaustedError(absl::StrFormat(
        "the names and keys of published tensors would take %d bytes, more than the limit of %d",
        text_bytes, kMaxTextBytes));
  }
  if (folder_ == nullptr) return {};
  // Each name has a file of its own, also if it shares its tensors with another.
  const int64_t share = (folder_->space().limit() - folder_->named_bytes() + file_bytes_) / 8 * 7;
  if (file_bytes <= std::min(share, quota_bytes_.load())) return {};
  return absl::ResourceExhaustedError(absl::StrFormat(
      "the tenant's names would take %d bytes of the state folder, more than %s of %d", file_bytes,
      share < quota_bytes_ ? "its share of --state-bytes" : "its quota of memory",
      std::min(share, quota_bytes_.load())));
}

NameStore::Entry NameStore::Replace(const std::string& name, Entry entry) {
  const Published added = entry.tensors;
  std::swap(names_[name], entry);
  if (added == nullptr) names_.erase(name);
  for (const auto& [tensors, sign] :
       {std::pair(added.get(), 1), std::pair(entry.tensors.get(), -1)}) {
    if (tensors == nullptr) continue;
    tensor_count_ += sign * std::ssize(*tensors);
    text_bytes_ += sign * TextBytes(name, *tensors);
    file_bytes_ += sign * FileBytes(*tensors);
    if (folder_ != nullptr) folder_->named_bytes() += sign * FileBytes(*tensors);
  }
  return entry;
}

void NameStore::Supersede(const std::string& name, Entry entry) {
  Entry old;  // It goes after the lock.
  const MutexLock lock(mutex_);
  old = Replace(name, std::move(entry));
  if (old.file != nullptr) old.file->set_has_manifest(false);
}

absl::StatusOr<StateFolder::Draft> NameStore::WriteDraft(
    const std::string& name, const StoredTensors& tensors,
    const std::function<bool()>& abandoned) const {
  std::vector<StateFolder::TensorToPublish> parts;
  for (const auto& [key, tensor] : tensors) {
    const auto read = [&storage = tensor.storage, &abandoned](int64_t offset,
                                                              std::span<std::byte> out) {
      return abandoned() ? absl::CancelledError("the work was cancelled")
                         : storage->Read(offset, out);
    };
    parts.push_back({key, tensor.shape.get(), tensor.storage->device().info().name, read});
  }
  return folder_->WriteDraft(owner_, name, parts);
}

absl::Status NameStore::Publish(const std::string& name, StoredTensors tensors,
                                const std::function<bool()>& abandoned) {
  StateFolder::Draft draft;
  if (folder_ != nullptr) {
    TD_RETURN_IF_ERROR(CheckRoom(name, tensors));
    TD_ASSIGN_OR_RETURN(draft, WriteDraft(name, tensors, abandoned));
  }
  const auto published = std::make_shared<const StoredTensors>(std::move(tensors));
  const MutexLock one_at_a_time(changing_);
  TD_RETURN_IF_ERROR(CheckRoom(name, *published));
  if (folder_ != nullptr) {
    // A tenant who has been revoked meanwhile must leave nothing behind.
    if (abandoned()) return absl::CancelledError("the work was cancelled");
    TD_RETURN_IF_ERROR(folder_->Publish(draft));
    // From now on, spilling them to disk takes no writing.
    auto extent = draft.extents.begin();
    for (const auto& [key, tensor] : *published) tensor.storage->SetExtent(*extent++);
  }
  Supersede(name, {published, draft.file});
  return {};
}

void NameStore::Restore(const std::string& name, StoredTensors tensors,
                        std::shared_ptr<PublishedFile> file) {
  Supersede(name, {std::make_shared<const StoredTensors>(std::move(tensors)), std::move(file)});
}

absl::Status NameStore::Unpublish(const std::string& name) {
  const MutexLock one_at_a_time(changing_);
  TD_RETURN_IF_ERROR(Lookup(name).status());
  if (folder_ != nullptr) TD_RETURN_IF_ERROR(folder_->Unpublish(owner_, name));
  Supersede(name, {});
  return {};
}

void NameStore::UnpublishAll() {
  {
    const MutexLock after_any_change(changing_);
  }
  for (const auto& [name, tensors] : List()) {
    if (const absl::Status gone = Unpublish(name); !gone.ok())
      Log(LogLevel::kError, std::string(gone.message()));
  }
}

absl::StatusOr<NameStore::Published> NameStore::Lookup(const std::string& name) {
  const MutexLock lock(mutex_);
  const auto found = names_.find(name);
  if (found == names_.end()) return UnknownName(name);
  const absl::Status health =
      found->second.file == nullptr ? absl::OkStatus() : found->second.file->health();
  if (health.ok()) return found->second.tensors;
  Replace(name, {}).file->set_has_manifest(false);
  return absl::NotFoundError(absl::StrCat(UnknownName(name).message(), ": ", health.message()));
}

std::map<std::string, NameStore::Published> NameStore::List() {
  std::map<std::string, Published> list;
  const MutexLock lock(mutex_);
  for (const auto& [name, entry] : names_) {
    if (entry.file == nullptr || entry.file->health().ok()) list[name] = entry.tensors;
  }
  return list;
}

}  // namespace tensord::server
