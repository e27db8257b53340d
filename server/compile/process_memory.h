#pragma once

#include <sys/types.h>

#include <cstdint>

namespace tensord::server {

struct ProcessMemory {
  int64_t resident_bytes = 0;  // Not counting files that others can share.
  int64_t data_bytes = 0;      // Mapped private and writable, which RLIMIT_DATA counts.
};

// Zeros if the process is gone.
ProcessMemory MemoryOfProcess(pid_t pid);

}  // namespace tensord::server
