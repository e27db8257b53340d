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

void Transfers::BeginUpload(uint64_t id, const std::shared_ptr<Buffer>& buffer,
                            MemoryPromise& reservation) {
  auto upload = std::make_shared<Upload>(
      Upload{.buffer = buffer, .missing_bytes = buffer->shape->byte_size()});
  {
    const std::lock_guard lock(mutex_);
    uploads_[id] = upload;
  }
  buffer->OnSet([self = shared_from_this(), id](const auto&) { self->EndUpload(id); });
  reservation.OnSet([self = shared_from_this(), upload](const MemoryPromise::Outcome& memory) {
    if (!memory.ok()) return upload->buffer->Set(memory);
    const std::lock_guard lock(self->mutex_);
    upload->memory = *memory;
    self->changed_.notify_all();
  });
}

void Transfers::EndUpload(uint64_t id) {
  const std::lock_guard lock(mutex_);
  if (const auto ended = uploads_.extract(id)) gaps_ -= CountGaps(ended.mapped()->claimed);
  changed_.notify_all();
}

void Transfers::Announce(uint64_t id) {
  const std::lock_guard lock(mutex_);
  announced_ = id;
  changed_.notify_all();
}

absl::StatusOr<bool> Transfers::Claim(Upload& upload, int64_t offset, int64_t size) {
  TD_RETURN_IF_ERROR(CheckRange(offset, size, upload.buffer->shape->byte_size(), "the tensor"));
  if (size == 0) return false;
  std::map<int64_t, int64_t>& claimed = upload.claimed;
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

absl::Status Transfers::Receive(uint64_t id, int64_t offset, const wire::Pieces& data,
                                const std::function<bool()>& abandoned) {
  std::unique_lock lock(mutex_);
  std::shared_ptr<Upload> upload;
  while (true) {
    const auto found = uploads_.find(id);
    upload = found == uploads_.end() ? nullptr : found->second;
    if (upload != nullptr && upload->memory != nullptr) break;
    const bool may_begin = id > announced_ && id < wire::kFirstDaemonHandle && !closed_;
    if (upload == nullptr && !may_begin) return {};
    if (changed_.wait_for(lock, kCancelPollInterval) == std::cv_status::timeout) {
      lock.unlock();
      if (abandoned()) return absl::CancelledError("the caller has gone");
      lock.lock();
    }
  }
  const int64_t size = wire::TotalSize(data);
  const absl::StatusOr<bool> is_new = Claim(*upload, offset, size);
  lock.unlock();
  if (!is_new.ok()) upload->buffer->Set(is_new.status());
  if (!is_new.ok() || !*is_new) return is_new.status();

  traffic_.uploaded += size;
  // A device's failure belongs to the tensor, and not to the call that carried these bytes.
  const absl::Status written = WritePieces(data, *upload->buffer, *upload->memory, offset);
  if (!written.ok()) upload->buffer->Set(written);
  lock.lock();
  upload->missing_bytes -= size;
  const bool complete = upload->missing_bytes == 0;
  lock.unlock();
  if (complete) upload->buffer->SetFilled(upload->memory);
  return {};
}

absl::Status Transfers::BeginDownload(uint64_t id, StoredTensor source) {
  const std::lock_guard lock(mutex_);
  if (closed_) return absl::FailedPreconditionError("the session has ended");
  if (std::ssize(downloads_) >= max_downloads_) {
    return absl::ResourceExhaustedError(absl::StrFormat(
        "the session has as many open downloads as the limit max-handles of %d", max_downloads_));
  }
  TD_ASSIGN_OR_RETURN(Quota::Ticket handle, tenant_handles_.TakeOne());
  downloads_[id] = {std::move(source), std::move(handle)};
  return {};
}

std::optional<StoredTensor> Transfers::FindDownload(uint64_t id) {
  const std::lock_guard lock(mutex_);
  const auto found = downloads_.find(id);
  return found == downloads_.end() ? std::nullopt : std::optional(found->second.source);
}

void Transfers::EndDownload(uint64_t id) {
  const std::lock_guard lock(mutex_);
  downloads_.erase(id);
}

void Transfers::EndAllDownloads() {
  const std::lock_guard lock(mutex_);
  downloads_.clear();
}

bool Transfers::closed() {
  const std::lock_guard lock(mutex_);
  return closed_;
}

void Transfers::Close() {
  const std::lock_guard lock(mutex_);
  closed_ = true;
  downloads_.clear();
  changed_.notify_all();
}

}  // namespace tensord::server
