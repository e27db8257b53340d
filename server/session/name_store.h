// A tenant's published tensors.
#pragma once

#include <absl/status/statusor.h>

#include <atomic>
#include <cstdint>
#include <functional>
#include <limits>
#include <map>
#include <memory>
#include <string>
#include <utility>

#include "core/base/mutex.h"
#include "server/runtime/buffer.h"
#include "server/store/state_folder.h"

namespace tensord::server {

// Fails for a name or key that is too long to keep.
absl::Status CheckNameLength(const std::string& name);
// About what their file in the state folder takes.
int64_t FileBytes(const StoredTensors& tensors);

// With a state folder, a change is on disk before it shows here, and so the calls that change
// anything block. A name whose file turns out to be damaged is gone from then on. Thread-safe.
class NameStore {
 public:
  // Never changed, so that a request that waits for its reply need not keep a copy.
  using Published = std::shared_ptr<const StoredTensors>;

  // `folder` may be null. `owner` names the tenant there.
  NameStore(int64_t max_tensors, StateFolder* folder, std::string owner)
      : max_tensors_(max_tensors), folder_(folder), owner_(std::move(owner)) {}

  // Limits the size of all names' files.
  void set_quota(int64_t bytes) { quota_bytes_ = bytes; }
  // Whether the tenant's limits allow publishing these.
  absl::Status CheckRoom(const std::string& name, const StoredTensors& tensors)
      ABSL_LOCKS_EXCLUDED(mutex_);
  // After an error the name has its old value. Gives up with CANCELLED when `abandoned` says so.
  absl::Status Publish(const std::string& name, StoredTensors tensors,
                       const std::function<bool()>& abandoned)
      ABSL_LOCKS_EXCLUDED(changing_, mutex_);
  absl::Status Unpublish(const std::string& name) ABSL_LOCKS_EXCLUDED(changing_, mutex_);
  void UnpublishAll() ABSL_LOCKS_EXCLUDED(changing_, mutex_);
  // Takes up a name that is in the folder already, whatever the limits.
  void Restore(const std::string& name, StoredTensors tensors, std::shared_ptr<PublishedFile> file)
      ABSL_LOCKS_EXCLUDED(mutex_);

  absl::StatusOr<Published> Lookup(const std::string& name) ABSL_LOCKS_EXCLUDED(mutex_);
  std::map<std::string, Published> List() ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  struct Entry {
    Published tensors;
    std::shared_ptr<PublishedFile> file;  // Null without a folder.
  };

  absl::StatusOr<StateFolder::Draft> WriteDraft(const std::string& name,
                                                const StoredTensors& tensors,
                                                const std::function<bool()>& abandoned) const;
  // Gives what the name had. An entry without tensors stands for none.
  Entry Replace(const std::string& name, Entry entry) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // The same, for an entry whose manifest has been replaced or removed.
  void Supersede(const std::string& name, Entry entry) ABSL_LOCKS_EXCLUDED(mutex_);

  const int64_t max_tensors_;
  StateFolder* const folder_;
  const std::string owner_;
  std::atomic<int64_t> quota_bytes_ = std::numeric_limits<int64_t>::max();
  // Keeps the manifests in the same order as the names. It is held while waiting for the disk.
  Mutex changing_ ABSL_ACQUIRED_BEFORE(mutex_);
  Mutex mutex_;
  std::map<std::string, Entry> names_ ABSL_GUARDED_BY(mutex_);
  int64_t tensor_count_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t file_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t text_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace tensord::server
