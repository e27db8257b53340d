// What the machine has, and what this process may use of it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "backends/runtime/memory_pool.h"

namespace tensord::backends {

struct CgroupLimits {
  std::optional<int> cpus;  // The quota, rounded up.
  std::optional<int64_t> memory_bytes;
};

// The tightest limits on this process's cgroup and those above it, in version 1 or 2. `root` holds
// proc/ and sys/.
CgroupLimits ReadCgroupLimits(const std::filesystem::path& root = "/");

int UsableCpuCount();
int64_t UsableMemoryBytes();
std::string CpuModelName();
// Of one core's second-level cache, if the system tells.
std::optional<int32_t> CoreCacheBytes();

std::unique_ptr<BlockSource> MakeHostBlockSource();

}  // namespace tensord::backends
