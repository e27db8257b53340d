// A session's large uploads and downloads, whose bytes travel beside its stream.
#pragma once

#include <absl/status/statusor.h>

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <unordered_map>

#include "proto/wire/framing.h"
#include "server/runtime/buffer.h"
#include "server/runtime/quota.h"
#include "server/runtime/usage.h"

namespace tensord::server {

// Each transfer goes by the id of the request that began it. Thread-safe.
class Transfers : public std::enable_shared_from_this<Transfers> {
 public:
  // Each open download counts as one of `tenant_handles`.
  Transfers(int64_t max_downloads, Quota& tenant_handles, Traffic& traffic)
      : max_downloads_(max_downloads), tenant_handles_(tenant_handles), traffic_(traffic) {}

  // Receive counts its own bytes. Whoever sends some counts those.
  Traffic& traffic() const { return traffic_; }

  // Sets `buffer` once every byte has arrived in the memory that `reservation` gives. The upload
  // ends when the buffer is set, by whoever.
  void BeginUpload(uint64_t id, const std::shared_ptr<Buffer>& buffer, MemoryPromise& reservation);
  // Says that the session has handled the requests up to this one.
  void Announce(uint64_t id);
  // Waits, unless `abandoned`, until the upload has begun and has its memory. Bytes that have
  // arrived before, or whose upload has ended, are dropped.
  absl::Status Receive(uint64_t id, int64_t offset, const wire::Pieces& data,
                       const std::function<bool()>& abandoned);

  // The download holds the memory until it is ended.
  absl::Status BeginDownload(uint64_t id, StoredTensor source);
  std::optional<StoredTensor> FindDownload(uint64_t id);
  void EndDownload(uint64_t id);
  void EndAllDownloads();

  // No transfer begins after this.
  void Close();
  bool closed();

 private:
  struct Upload {
    std::shared_ptr<Buffer> buffer;
    std::shared_ptr<Memory> memory;
    // The ranges that have been or are being written, as begin -> end, with neighbours merged.
    std::map<int64_t, int64_t> claimed;
    int64_t missing_bytes = 0;
  };

  struct Download {
    StoredTensor source;
    Quota::Ticket handle;
  };

  // False if the range was claimed before. Runs under the lock.
  absl::StatusOr<bool> Claim(Upload& upload, int64_t offset, int64_t size);
  void EndUpload(uint64_t id);

  const int64_t max_downloads_;
  Quota& tenant_handles_;
  Traffic& traffic_;
  std::mutex mutex_;
  std::condition_variable changed_;
  uint64_t announced_ = 0;
  bool closed_ = false;
  int64_t gaps_ = 0;  // Between the claimed ranges, over all uploads.
  std::unordered_map<uint64_t, std::shared_ptr<Upload>> uploads_;
  std::unordered_map<uint64_t, Download> downloads_;
};

// Fails unless the range lies within `total` bytes of `what`.
absl::Status CheckRange(int64_t offset, int64_t size, int64_t total, const char* what);

}  // namespace tensord::server
