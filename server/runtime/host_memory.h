// The host's memory for tensors that were spilled from GPUs.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "backends/device.h"
#include "backends/runtime/memory_pool.h"

namespace tensord::server {

// It is pinned, and pooled, since pinning takes far longer than copying. Thread-safe. The device
// that pins it must outlive it.
class HostMemory {
 public:
  // What it holds counts as used on the `cpus` too, in equal parts.
  HostMemory(int64_t limit_bytes, std::unique_ptr<backends::BlockSource> pinned,
             std::vector<backends::Device*> cpus);

  int64_t limit_bytes() const { return limit_bytes_; }
  int64_t used_bytes() const { return pool_.used_bytes(); }
  int64_t Room() const;
  // The part of `bytes` here that `device` counts as used.
  int64_t ShareOf(const backends::Device& device, int64_t bytes) const;
  backends::MemoryPool& pool() { return pool_; }

 private:
  friend class HostCopy;

  void CountOnCpus(int64_t bytes) const;

  const int64_t limit_bytes_;
  const std::vector<backends::Device*> cpus_;
  backends::MemoryPool pool_;
};

// One tensor's bytes there. It is constant, and thread-safe. All its methods block.
class HostCopy {
 public:
  static absl::StatusOr<std::shared_ptr<const HostCopy>> Of(backends::Device& device,
                                                            const backends::Memory& memory,
                                                            std::shared_ptr<HostMemory> host);
  ~HostCopy() { host_->CountOnCpus(-size_); }

  absl::Status CopyTo(backends::Device& device, backends::Memory& memory) const;
  void Read(int64_t offset, std::span<std::byte> out) const;

 private:
  std::shared_ptr<HostMemory> host_;
  int64_t size_ = 0;
  std::vector<std::unique_ptr<backends::Memory>> pieces_;
};

}  // namespace tensord::server
