// A session's large uploads and downloads, whose bytes travel beside its stream.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <unordered_map>
#include <utility>

#include "proto/wire/framing.h"
#include "server/runtime/buffer.h"
#include "server/runtime/quota.h"
#include "server/runtime/spiller.h"
#include "server/runtime/usage.h"

namespace tensord::server {

// Each transfer goes by the id of the request that began it. Thread-safe.
class Transfers : public std::enable_shared_from_this<Transfers> {
 public:
  // Begin -> end, with neighbours merged.
  using Ranges = std::map<int64_t, int64_t>;
  // Of an upload: the ranges that have been or are being written, and where.
  struct Arrived {
    std::shared_ptr<Storage> storage;
    Ranges ranges;
  };

  // Each open download counts as one of `tenant_handles`.
  Transfers(int64_t max_downloads, Quota& tenant_handles, Traffic& traffic, Reclaimer reclaimer)
      : max_downloads_(max_downloads),
        tenant_handles_(tenant_handles),
        traffic_(traffic),
        reclaimer_(std::move(reclaimer)) {}

  // Receive counts its own bytes. Whoever sends some counts those.
  Traffic& traffic() const { return traffic_; }

  // Sets `buffer` once it has been given a storage, and every byte has arrived there. The storage
  // may be spilled between two ranges. The upload ends when the buffer is set, by whoever.
  void BeginUpload(uint64_t id, const BufferPtr& buffer, Spiller& spiller);
  void GiveStorage(uint64_t id, Arrived arrived);
  // Says that the session has handled the requests up to this one.
  void Announce(uint64_t id);
  // Waits, unless `abandoned`, until the upload has begun and has its memory. Bytes that have
  // arrived before, or whose upload has ended, are dropped.
  absl::Status Receive(uint64_t id, int64_t offset, const wire::Pieces& data,
                       const std::function<bool()>& abandoned);

  // The download keeps the value until it is ended.
  absl::Status BeginDownload(uint64_t id, StoredTensor source);
  std::optional<StoredTensor> FindDownload(uint64_t id);
  void EndDownload(uint64_t id);
  void EndAllDownloads();

  // No transfer begins after this.
  void Close();
  bool closed();

  // For saving the session. No bytes move after this, but what is open stays. It waits until no
  // range is being written.
  void Suspend();
  Arrived FindUpload(uint64_t id);
  std::map<uint64_t, StoredTensor> ListDownloads();

 private:
  struct Upload {
    BufferPtr buffer;
    Spiller* spiller = nullptr;
    Arrived arrived;
    int64_t missing_bytes = 0;
  };

  struct Download {
    StoredTensor source;
    Quota::Ticket handle;
  };

  // Null if there is no such upload, and will be none.
  absl::StatusOr<std::shared_ptr<Upload>> AwaitUpload(uint64_t id,
                                                      const std::function<bool()>& abandoned)
      ABSL_LOCKS_EXCLUDED(mutex_);
  // False if the range was claimed before.
  absl::StatusOr<bool> Claim(Upload& upload, int64_t offset, int64_t size)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status Write(Upload& upload, Hold hold, int64_t offset, const wire::Pieces& data)
      ABSL_LOCKS_EXCLUDED(mutex_);
  void EndUpload(uint64_t id) ABSL_LOCKS_EXCLUDED(mutex_);

  const int64_t max_downloads_;
  Quota& tenant_handles_;
  Traffic& traffic_;
  const Reclaimer reclaimer_;
  Mutex mutex_;  // Also guards what changes of the uploads.
  CondVar changed_;
  uint64_t announced_ ABSL_GUARDED_BY(mutex_) = 0;
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
  bool has_ended_ ABSL_GUARDED_BY(mutex_) = false;  // Else it is only suspended.
  int64_t writers_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t gaps_ ABSL_GUARDED_BY(mutex_) = 0;  // Between the claimed ranges, over all uploads.
  std::unordered_map<uint64_t, std::shared_ptr<Upload>> uploads_ ABSL_GUARDED_BY(mutex_);
  std::unordered_map<uint64_t, Download> downloads_ ABSL_GUARDED_BY(mutex_);
};

// Fails unless the range lies within `total` bytes of `what`.
absl::Status CheckRange(int64_t offset, int64_t size, int64_t total, const char* what);

}  // namespace tensord::server
