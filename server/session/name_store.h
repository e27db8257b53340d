// A tenant's published tensors.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "server/runtime/buffer.h"

namespace tensord::server {

// Fails for a name or key that is too long to keep.
absl::Status CheckNameLength(const std::string& name);

// Thread-safe.
class NameStore {
 public:
  // Never changed, so that a request that waits for its reply need not keep a copy.
  using Published = std::shared_ptr<const StoredTensors>;

  explicit NameStore(int64_t max_tensors) : max_tensors_(max_tensors) {}

  absl::Status Publish(const std::string& name, StoredTensors tensors);
  absl::StatusOr<Published> Lookup(const std::string& name) const;
  absl::Status Unpublish(const std::string& name);
  void Clear();
  std::map<std::string, Published> List() const;

 private:
  const int64_t max_tensors_;
  mutable std::mutex mutex_;
  std::map<std::string, Published> names_;
  int64_t tensor_count_ = 0;
  int64_t text_bytes_ = 0;
};

}  // namespace tensord::server
