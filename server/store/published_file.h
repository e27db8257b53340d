// The safetensors file of one published name.
#pragma once

#include <absl/status/status.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "core/base/mutex.h"
#include "server/store/disk_space.h"
#include "server/store/extent.h"

namespace tensord::server {

// Files to remove. They go on any thread, but are removed on one that may wait. Thread-safe.
class Wastebasket {
 public:
  explicit Wastebasket(std::shared_ptr<DiskSpace> space) : space_(std::move(space)) {}

  void Add(std::string path, int64_t bytes) ABSL_LOCKS_EXCLUDED(mutex_);
  void Empty() ABSL_LOCKS_EXCLUDED(mutex_);
  // From now on it takes nothing, since saved sessions may refer to it.
  void Close() ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  const std::shared_ptr<DiskSpace> space_;
  Mutex emptying_ ABSL_ACQUIRED_BEFORE(mutex_);
  Mutex mutex_;
  std::vector<std::pair<std::string, int64_t>> files_ ABSL_GUARDED_BY(mutex_);
  bool is_closed_ ABSL_GUARDED_BY(mutex_) = false;
};

// It is removed when the last tensor in it goes, unless a manifest names it. Thread-safe.
class PublishedFile final : public DataFile {
 public:
  // Its `bytes` have been counted in the folder's space.
  PublishedFile(std::string folder, std::string name, int64_t bytes,
                std::shared_ptr<Wastebasket> wastebasket)
      : DataFile(folder, std::move(name)),
        folder_(std::move(folder)),
        bytes_(bytes),
        wastebasket_(std::move(wastebasket)) {}
  ~PublishedFile() override;

  int64_t bytes() const { return bytes_; }
  bool has_manifest() const { return has_manifest_; }
  void set_has_manifest(bool has_manifest) { has_manifest_ = has_manifest; }

  bool is_durable() const override { return true; }
  absl::Status health() const override ABSL_LOCKS_EXCLUDED(mutex_);
  // Sets it aside.
  void ReportDamage(const absl::Status& damage) override ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  const std::string folder_;
  const int64_t bytes_;
  const std::shared_ptr<Wastebasket> wastebasket_;
  std::atomic<bool> has_manifest_ = false;
  mutable Mutex mutex_;
  absl::Status damage_ ABSL_GUARDED_BY(mutex_);
};

// Moves a file into the state folder's `damaged`, and logs where it went and why.
void SetAside(const std::string& folder, const std::string& path, const absl::Status& why);

}  // namespace tensord::server
