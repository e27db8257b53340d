// The servers behind one DNS name. Their addresses change when they are replaced, as pods' do.
#pragma once

#include <absl/status/statusor.h>

#include <mutex>
#include <set>
#include <string>
#include <utility>

namespace tensord::client {

// Sorted, so that every client numbers the pool's devices alike.
absl::StatusOr<std::set<std::string>> HostsBehind(const std::string& pool);

// Where one server of a pool was last found. Thread-safe.
class PoolMember {
 public:
  PoolMember(std::string pool, size_t pool_size, std::string host)
      : pool_(std::move(pool)), pool_size_(pool_size), host_(std::move(host)) {}

  const std::string& pool() const { return pool_; }
  // When the client connected.
  size_t pool_size() const { return pool_size_; }

  std::string host() const {
    const std::lock_guard lock(mutex_);
    return host_;
  }
  void MoveTo(const std::string& host) {
    const std::lock_guard lock(mutex_);
    host_ = host;
  }

 private:
  const std::string pool_;
  const size_t pool_size_;
  mutable std::mutex mutex_;
  std::string host_;
};

}  // namespace tensord::client
