#include "server/session/name_store.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include <utility>

#include "proto/wire/protocol.h"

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

absl::Status NameStore::Publish(const std::string& name, StoredTensors tensors) {
  const std::lock_guard lock(mutex_);
  const auto old = names_.find(name);
  int64_t count = tensor_count_ + std::ssize(tensors);
  int64_t text_bytes = text_bytes_ + TextBytes(name, tensors);
  if (old != names_.end()) {
    count -= std::ssize(*old->second);
    text_bytes -= TextBytes(name, *old->second);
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
  names_.insert_or_assign(name, std::make_shared<const StoredTensors>(std::move(tensors)));
  tensor_count_ = count;
  text_bytes_ = text_bytes;
  return {};
}

absl::StatusOr<NameStore::Published> NameStore::Lookup(const std::string& name) const {
  const std::lock_guard lock(mutex_);
  const auto found = names_.find(name);
  if (found == names_.end()) return UnknownName(name);
  return found->second;
}

absl::Status NameStore::Unpublish(const std::string& name) {
  const std::lock_guard lock(mutex_);
  const auto found = names_.find(name);
  if (found == names_.end()) return UnknownName(name);
  tensor_count_ -= std::ssize(*found->second);
  text_bytes_ -= TextBytes(name, *found->second);
  names_.erase(found);
  return {};
}

void NameStore::Clear() {
  const std::lock_guard lock(mutex_);
  names_.clear();
  tensor_count_ = text_bytes_ = 0;
}

std::map<std::string, NameStore::Published> NameStore::List() const {
  const std::lock_guard lock(mutex_);
  return names_;
}

}  // namespace tensord::server
