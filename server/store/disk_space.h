// How much of the state folder's limit is taken.
#pragma once

#include <absl/status/status.h>
#include <absl/strings/str_format.h>

#include <atomic>
#include <cstdint>

namespace tensord::server {

// Spilled tensors leave a quarter of the limit for publishing, and for saving sessions.
enum class DiskUse : uint8_t { kSpilling, kKeeping };

// Thread-safe.
class DiskSpace {
 public:
  int64_t limit() const { return limit_; }
  void set_limit(int64_t bytes) { limit_ = bytes; }
  int64_t used() const { return used_; }
  int64_t Room(DiskUse use) const { return LimitFor(use) - used_; }

  absl::Status Take(int64_t bytes, DiskUse use) {
    int64_t used = used_;
    while (bytes <= LimitFor(use) - used) {
      if (used_.compare_exchange_weak(used, used + bytes)) return {};
    }
    return absl::ResourceExhaustedError(absl::StrFormat(
        "the state folder is full: %d bytes were asked for, with %d of --state-bytes %d in use",
        bytes, used, limit()));
  }
  // For what is there already, or is given back.
  void Add(int64_t bytes) { used_ += bytes; }

 private:
  int64_t LimitFor(DiskUse use) const {
    return use == DiskUse::kSpilling ? limit_ / 4 * 3 : limit();
  }

  std::atomic<int64_t> limit_ = 0;
  std::atomic<int64_t> used_ = 0;
};

}  // namespace tensord::server
