// What the daemon and a compile worker say to each other, a WorkerSocket message for each item.
//   Daemon: WorkerSettings once; then for each job, the job without its program, and the program.
//   Worker: for each job a status, and if that is OK the encoded plan.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/job.h"

namespace tensord::server {

// The worker's end of the socket.
inline constexpr int kWorkerSocket = 3;

// What a worker prints before it dies of its memory cap. LLVM's allocator prints the same.
inline constexpr char kOutOfMemoryNotice[] = "out of memory";
// Likewise, if it cannot start the thread that compiles.
inline constexpr char kOutOfThreadsNotice[] = "the system allows no further thread for compiling";

struct WorkerSettings {
  std::vector<Target> warm_targets;
  int64_t max_memory_bytes = 0;
  int32_t max_threads = 1;
  std::vector<std::string> secret_paths;
};

std::string EncodeWorkerSettings(const WorkerSettings& settings);
absl::StatusOr<WorkerSettings> DecodeWorkerSettings(std::string_view bytes);

// The program, which can be large, is better moved out of the job first.
std::string EncodeJob(const compiler::Job& job);
absl::StatusOr<compiler::Job> DecodeJob(std::string_view bytes);

std::string EncodeJobStatus(const absl::Status& status);
// Damaged bytes give DATA_LOSS.
absl::Status DecodeJobStatus(std::string_view bytes);

}  // namespace tensord::server
