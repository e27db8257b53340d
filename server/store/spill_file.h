// The one file for all tensors that were spilled to disk, or saved with their sessions.
#pragma once

#include <absl/status/statusor.h>

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "core/base/file.h"
#include "core/base/mutex.h"
#include "server/store/disk_space.h"
#include "server/store/extent.h"

namespace tensord::server {

// It is sparse: what no extent uses goes back to the file system. Thread-safe.
class SpillFile final : public DataFile, public std::enable_shared_from_this<SpillFile> {
 public:
  static constexpr char kName[] = "sessions/tensors";

  SpillFile(const std::string& folder, std::shared_ptr<DiskSpace> space)
      : DataFile(folder, kName), space_(std::move(space)) {}

  // What an extent of this size takes of the folder's limit.
  static int64_t SpaceFor(int64_t size);

  // While the folder is being opened: says that a saved session has these bytes.
  void Reserve(int64_t offset, int64_t size) ABSL_LOCKS_EXCLUDED(mutex_);
  // Frees all the rest.
  absl::Status FinishOpening() ABSL_LOCKS_EXCLUDED(mutex_);

  absl::StatusOr<std::shared_ptr<Extent>> Allocate(int64_t size, DiskUse use)
      ABSL_LOCKS_EXCLUDED(mutex_);
  // Frees what has been released. Blocks.
  void Sweep() ABSL_LOCKS_EXCLUDED(mutex_);
  // From now on nothing is freed, since saved sessions refer to it.
  void KeepEverything() ABSL_LOCKS_EXCLUDED(mutex_);

  // False once the file system has refused to take freed bytes back.
  bool is_sparse() const { return is_sparse_; }

  bool is_durable() const override { return false; }
  void ReportDamage(const absl::Status& damage) override;
  void Release(int64_t offset, int64_t size) override ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  using Range = std::pair<int64_t, int64_t>;  // Its offset and its size.

  void PunchHole(const FileDescriptor& file, int64_t offset, int64_t size);
  void AddGap(int64_t offset, int64_t size) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void RemoveGap(int64_t offset, int64_t size) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const std::shared_ptr<DiskSpace> space_;
  std::atomic<bool> is_sparse_ = true;
  // Held through a sweep, so that whoever sweeps next finds all of it done.
  Mutex sweeping_ ABSL_ACQUIRED_BEFORE(mutex_);
  Mutex mutex_;
  std::map<int64_t, int64_t> reserved_ ABSL_GUARDED_BY(mutex_);
  int64_t end_ ABSL_GUARDED_BY(mutex_) = 0;
  // The free ranges below the end, by offset and by size.
  std::map<int64_t, int64_t> gaps_ ABSL_GUARDED_BY(mutex_);
  std::set<std::pair<int64_t, int64_t>> gaps_by_size_ ABSL_GUARDED_BY(mutex_);
  std::vector<Range> released_ ABSL_GUARDED_BY(mutex_);
  bool keeps_everything_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace tensord::server
