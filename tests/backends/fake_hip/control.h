// What tests can see and do behind the fake HIP library.
#pragma once

#include <cstdint>

namespace tensord::fake_hip {

inline constexpr int64_t kMemoryBytes = int64_t{256} << 20;

struct Counts {
  int64_t kernel_launches = 0;  // Not those in graphs.
  int64_t graph_launches = 0;
  int64_t graphs_made = 0;
  int64_t queued_commands = 0;  // Issued, and not yet run.
  int64_t allocations = 0;
  int64_t allocated_bytes = 0;  // At present.
};

Counts CurrentCounts();

enum class Fault : uint8_t { kNone, kCaptureFails, kDeviceLost };
void SetFault(Fault fault);
// For another process: a variable that names a file. The device is lost once that exists.
inline constexpr char kLostOnceFileExists[] = "FAKE_HIP_LOST_ONCE_FILE_EXISTS";
// If this variable is set, the driver does not start.
inline constexpr char kIsBroken[] = "FAKE_HIP_IS_BROKEN";

}  // namespace tensord::fake_hip
