// The most recently used plans, encoded, in a folder that outlives the daemon.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "core/base/mutex.h"

namespace tensord::server {

// Thread-safe, and several daemons may share a folder. It never fails: a damaged entry is absent,
// and one that cannot be written is dropped with a warning in the log.
class DiskCache {
 public:
  // Entries that another build wrote are never found, and age out.
  DiskCache(std::string folder, int64_t capacity_bytes, std::string build_id);

  std::optional<std::string> Find(const std::string& key) const;
  void Insert(const std::string& key, std::string_view contents);

 private:
  std::string PathOf(const std::string& key) const;
  std::string Checksum(const std::string& key, std::string_view contents) const;
  // Recounts the folder, and if it is over capacity removes the entries used longest ago.
  void Trim() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const std::string folder_;
  const int64_t capacity_bytes_;
  const std::string build_id_;
  Mutex mutex_;
  int64_t used_bytes_ ABSL_GUARDED_BY(mutex_) =
      0;  // At the last count, plus what was written since.
};

}  // namespace tensord::server
