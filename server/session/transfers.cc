#include "server/session/transfers.h"

#include <absl/strings/str_format.h>

#include <iterator>
#include <utility>

#include "core/base/status_macros.h"
#include "proto/wire/protocol.h"
#include "server/runtime/device_io.h"
#include "server/runtime/options.h"

namespace tensord::server {
namespace {

constexpr int64_t kMaxUploadGaps = 4096;

int64_t CountGaps(const std::map<int64_t, int64_t>& ranges) {
  return ranges.empty() ? 0 : std::ssize(ranges) - 1;
}

}  // namespace

absl::Status CheckRange(int64_t offset, int64_t size, int64_t total, const char* what) {
  if (offset >= 0 && size >= 0 && offset <= total && size <= total - offset) return {};
  return absl::InvalidArgumentError(absl::StrFormat(
      "%d bytes at offset %d do not fit in the %d bytes of %s", size, offset, total, what));
}

void Transfers::BeginUpload(uint64_t id, const BufferPtr& buffer, Spiller& spiller) {
  auto upload = std::make_shared<Upload>(
      Upload{.buffer = buffer, .spiller = &spiller, .missing_bytes = buffer->shape->byte_size()});
  {
    const MutexLock lock(mutex_);
    uploads_[id] = upload;
  }
  buffer->OnSet([self = shared_from_this(), id](const auto&) { self->EndUpload(id); });
}

void Transfers::GiveStorage(uint64_t id, Arrived arrived) {
  const MutexLock lock(mutex_);
  const auto found = uploads_.find(id);
  if (found == uploads_.end()) return;
  Upload& upload = *found->second;
  for (const auto& [begin, end] : arrived.ranges) upload.missing_bytes -= end - begin;
  gaps_ += CountGaps(arrived.ranges);
  upload.arrived = std::move(arrived);
  changed_.NotifyAll();
}

void Transfers::EndUpload(uint64_t id) {
  const MutexLock lock(mutex_);
  if (const auto ended = uploads_.extract(id)) gaps_ -= CountGaps(ended.mapped()->arrived.ranges);
  changed_.NotifyAll();
}

void Transfers::Announce(uint64_t id) {
  const MutexLock lock(mutex_);
  announced_ = id;
  changed_.NotifyAll();
}

absl::StatusOr<bool> Transfers::Claim(Upload& upload, int64_t offset, int64_t size) {
  TD_RETURN_IF_ERROR(CheckRange(offset, size, upload.buffer->shape->byte_size(), "the tensor"));
  if (size == 0) return false;
  Ranges& claimed = upload.arrived.ranges;
  const int64_t end = offset + size;
  const auto next = claimed.upper_bound(offset);
  auto previous = next == claimed.begin() ? claimed.end() : std::prev(next);
  const int64_t previous_end = previous == claimed.end() ? -1 : previous->second;
  if (previous_end >= end) return false;
  if (previous_end > offset || (next != claimed.end() && next->first < end)) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "the %d bytes at offset %d partly overlap bytes that have arrived", size, offset));
  }
  const int64_t gaps_before = CountGaps(claimed);
  if (previous_end < offset) previous = claimed.emplace_hint(next, offset, end);
  previous->second = end;
  if (next != claimed.end() && next->first == end) {
    previous->second = next->second;
    claimed.erase(next);
  }
  gaps_ += CountGaps(claimed) - gaps_before;
  if (gaps_ > kMaxUploadGaps) {
    return absl::ResourceExhaustedError(
        absl::StrFormat("the session's uploads have more than %d gaps", kMaxUploadGaps));
  }
  return true;
}

absl::StatusOr<std::shared_ptr<Transfers::Upload>> Transfers::AwaitUpload(
    uint64_t id, const std::function<bool()>& abandoned) {
  const MutexLock lock(mutex_);
  while (!closed_) {
    const auto found = uploads_.find(id);
    if (found != uploads_.end() && found->second->arrived.storage != nullptr) return found->second;
    if (found == uploads_.end() && (id <= announced_ || id >= wire::kFirstDaemonHandle)) break;
    if (changed_.WaitFor(mutex_, kCancelPollInterval)) continue;
    const MutexUnlock unlock(mutex_);
    if (abandoned()) return absl::CancelledError("the caller has gone");
  }
  return nullptr;
}

absl::Status Transfers::Receive(uint64_t id, int64_t offset, const wire::Pieces& data,
                                const std::function<bool()>& abandoned) {
  TD_ASSIGN_OR_RETURN(const std::shared_ptr<Upload> upload, AwaitUpload(id, abandoned));
  if (upload == nullptr) return {};
  absl::StatusOr<Hold> hold = upload->spiller->AwaitHold(reclaimer_, *upload->arrived.storage, [&] {
    return closed() || upload->buffer->is_set() || abandoned();
  });
  if (absl::IsCancelled(hold.status())) return hold.status();
  // The daemon's failure belongs to the tensor, and not to the call that carried these bytes.
  if (!hold.ok()) {
    upload->buffer->Set(hold.status());
    return {};
  }
  {
    const MutexLock lock(mutex_);
    if (closed_ || !uploads_.contains(id)) return {};
    ++writers_;
  }
  const absl::Cleanup done = [this] {
    const MutexLock lock(mutex_);
    if (--writers_ == 0 && closed_) changed_.NotifyAll();
  };
  return Write(*upload, *std::move(hold), offset, data);
}

absl::Status Transfers::Write(Upload& upload, Hold hold, int64_t offset, const wire::Pieces& data) {
  const int64_t size = wire::TotalSize(data);
  absl::StatusOr<bool> is_new;
  {
    const MutexLock lock(mutex_);
    is_new = Claim(upload, offset, size);
  }
  if (!is_new.ok()) upload.buffer->Set(is_new.status());
  if (!is_new.ok() || !*is_new) return is_new.status();
  traffic_.uploaded += size;
  // The hold ends here, since it would keep the tensor from being donated.
  const absl::Status written =
      WritePieces(data, *upload.buffer->shape, Hold(std::move(hold)), offset);
  if (!written.ok()) upload.buffer->Set(written);
  {
    const MutexLock lock(mutex_);
    upload.missing_bytes -= size;
    if (upload.missing_bytes > 0) return {};
  }
  upload.buffer->Set(StorageRef(upload.arrived.storage));
  return {};
}

absl::Status Transfers::BeginDownload(uint64_t id, StoredTensor source) {
  const MutexLock lock(mutex_);
  if (has_ended_) return absl::FailedPreconditionError("the session has ended");
  if (std::ssize(downloads_) >= max_downloads_) {
    return absl::ResourceExhaustedError(absl::StrFormat(
        "the session has as many open downloads as the limit max-handles of %d", max_downloads_));
  }
  TD_ASSIGN_OR_RETURN(Quota::Ticket handle, tenant_handles_.TakeOne());
  downloads_[id] = {std::move(source), std::move(handle)};
  return {};
}

std::optional<StoredTensor> Transfers::FindDownload(uint64_t id) {
  const MutexLock lock(mutex_);
  const auto found = downloads_.find(id);
  return found == downloads_.end() ? std::nullopt : std::optional(found->second.source);
}

void Transfers::EndDownload(uint64_t id) {
  const MutexLock lock(mutex_);
  downloads_.erase(id);
}

void Transfers::EndAllDownloads() {
  const MutexLock lock(mutex_);
  downloads_.clear();
}

bool Transfers::closed() {
  const MutexLock lock(mutex_);
  return closed_;
}

void Transfers::Close() {
  const MutexLock lock(mutex_);
  closed_ = has_ended_ = true;
  downloads_.clear();
  changed_.NotifyAll();
}

void Transfers::Suspend() {
  const MutexLock lock(mutex_);
  closed_ = true;
  changed_.NotifyAll();
  while (writers_ > 0) changed_.Wait(mutex_);
}

Transfers::Arrived Transfers::FindUpload(uint64_t id) {
  const MutexLock lock(mutex_);
  const auto found = uploads_.find(id);
  return found == uploads_.end() ? Arrived() : found->second->arrived;
}

std::map<uint64_t, StoredTensor> Transfers::ListDownloads() {
  const MutexLock lock(mutex_);
  std::map<uint64_t, StoredTensor> sources;
  for (const auto& [id, download] : downloads_) sources[id] = download.source;
  return sources;
}

}  // namespace tensord::server
