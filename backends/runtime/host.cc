#include "backends/runtime/host.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_split.h>
#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <thread>
#include <vector>

#include "backends/runtime/arithmetic.h"

namespace tensord::backends {
namespace {

namespace fs = std::filesystem;

// The positive numbers at the start of a file. "max" and -1 both mean no limit.
std::vector<int64_t> ReadLimits(const fs::path& path) {
  std::ifstream file(path);
  std::vector<int64_t> numbers;
  for (int64_t number = 0; file >> number && number > 0;) numbers.push_back(number);
  return numbers;
}

void TightenLimits(const fs::path& group, CgroupLimits& limits) {
  std::vector<int64_t> quota = ReadLimits(group / "cpu.max");
  for (const char* name : {"cpu.cfs_quota_us", "cpu.cfs_period_us"}) {
    for (const int64_t number : ReadLimits(group / name)) quota.push_back(number);
  }
  if (quota.size() == 2) {
    limits.cpus = static_cast<int>(
        std::min<int64_t>(DivideRoundingUp(quota[0], quota[1]), limits.cpus.value_or(INT32_MAX)));
  }
  for (const char* name : {"memory.max", "memory.limit_in_bytes"}) {
    for (const int64_t bytes : ReadLimits(group / name)) {
      limits.memory_bytes = std::min(bytes, limits.memory_bytes.value_or(bytes));
    }
  }
}

// Large blocks are mappings of their own, which go back to the system at once, on huge pages.
class HostBlockSource final : public BlockSource {
 public:
  bool is_host_memory() const override { return true; }

  absl::StatusOr<std::byte*> Obtain(int64_t bytes) override {
    if (bytes < kLeastMappedBytes) {
      void* block = std::aligned_alloc(kBufferAlignment, bytes);
      return static_cast<std::byte*>(block == nullptr ? nullptr : std::memset(block, 0, bytes));
    }
    const int64_t slack = bytes >= kHugePageBytes ? kHugePageBytes : 0;
    void* mapping =
        mmap(nullptr, bytes + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED) return nullptr;
    auto* start = static_cast<std::byte*>(mapping);
    if (slack == 0) return start;
    const auto skipped = static_cast<int64_t>(-reinterpret_cast<uintptr_t>(start) % kHugePageBytes);
    if (skipped > 0) munmap(start, skipped);
    munmap(start + skipped + bytes, slack - skipped);
    madvise(start + skipped, bytes, MADV_HUGEPAGE);
    return start + skipped;
  }

  absl::Status Clear(std::byte* block, int64_t bytes) override {
    // Writing a very large block would hold up other sessions. Dropped pages come back as zeros.
    if (bytes < kLeastDroppedBytes || madvise(block, bytes, MADV_DONTNEED) != 0) {
      std::memset(block, 0, bytes);
    }
    return absl::OkStatus();
  }

  void Release(std::byte* block, int64_t bytes) override {
    if (bytes < kLeastMappedBytes) {
      std::free(block);
    } else {
      munmap(block, bytes);
    }
  }

 private:
  static constexpr int64_t kLeastMappedBytes = int64_t{1} << 20;
  static constexpr int64_t kLeastDroppedBytes = int64_t{32} << 20;
  static constexpr int64_t kHugePageBytes = int64_t{2} << 20;
};

}  // namespace

CgroupLimits ReadCgroupLimits(const fs::path& root) {
  CgroupLimits limits;
  std::ifstream memberships(root / "proc/self/cgroup");
  for (std::string line; std::getline(memberships, line);) {
    // "0::/path" in version 2, and "4:cpu,cpuacct:/path" in version 1.
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3) continue;
    fs::path group = root / "sys/fs/cgroup" / fields[1];
    TightenLimits(group, limits);
    for (const fs::path& name : fs::path(fields[2]).relative_path()) {
      TightenLimits(group /= name, limits);
    }
  }
  return limits;
}

int UsableCpuCount() {
  cpu_set_t mask;
  const int allowed = sched_getaffinity(0, sizeof mask, &mask) == 0
                          ? CPU_COUNT(&mask)
                          : static_cast<int>(std::thread::hardware_concurrency());
  return std::max(1, std::min(allowed, ReadCgroupLimits().cpus.value_or(allowed)));
}

int64_t UsableMemoryBytes() {
  const int64_t installed = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  return std::min(installed, ReadCgroupLimits().memory_bytes.value_or(installed));
}

std::string CpuModelName() {
  std::ifstream cpuinfo("/proc/cpuinfo");
  for (std::string line; std::getline(cpuinfo, line);) {
    if (absl::StartsWith(line, "model name")) {
      return std::string(absl::StripAsciiWhitespace(line.substr(line.find(':') + 1)));
    }
  }
  return "";
}

std::optional<int32_t> CoreCacheBytes() {
  const int64_t bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
  if (bytes <= 0 || bytes > INT32_MAX) return std::nullopt;
  return static_cast<int32_t>(bytes);
}

std::unique_ptr<BlockSource> MakeHostBlockSource() { return std::make_unique<HostBlockSource>(); }

}  // namespace tensord::backends
