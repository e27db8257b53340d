// Compiles programs in warm child processes, behind the caches.
#pragma once

#include <absl/status/statusor.h>

#include <chrono>
#include <cstdint>
#include <memory>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/job.h"
#include "core/plan/plan.h"

namespace tensord::server {

struct CompileServiceOptions {
  // Started with the one argument kCompileWorkerFlag; it must then call RunCompileWorker.
  std::string worker_program = "/proc/self/exe";
  int32_t cores = 1;        // Shared among the jobs that run at once.
  int32_t max_workers = 0;  // Zero follows the number of cores.
  std::vector<Target> warm_targets;
  std::chrono::milliseconds max_compile_time = std::chrono::seconds(300);
  int64_t max_compile_memory_bytes = int64_t{8} << 30;
  int64_t memory_cache_bytes = int64_t{512} << 20;
  std::string cache_dir;  // Empty means no cache on disk.
  int64_t disk_cache_bytes = int64_t{4} << 30;
  // Files and folders that a worker must not read.
  std::vector<std::string> secret_paths;
};

struct Compiled {
  std::shared_ptr<const Plan> plan;
  std::string key;  // A digest of all that the plan depends on.
  bool from_cache = false;
};

// Thread-safe.
class CompileService {
 public:
  static absl::StatusOr<std::unique_ptr<CompileService>> Create(
      const CompileServiceOptions& options);
  virtual ~CompileService() = default;

  // Blocks. Equal jobs at once compile once, and the child is killed when the last of their callers
  // has been stopped (CANCELLED) or a limit is passed. A crashed child fails only its own job.
  // Tenants share no cached plan, so that none can learn what another has compiled.
  virtual absl::StatusOr<Compiled> Compile(compiler::Job job, std::stop_token stop,
                                           std::string_view tenant = {}) = 0;
};

inline constexpr char kCompileWorkerFlag[] = "--compile-worker";

// The child's main function. It is in td_compile_worker, which alone links the compiler.
int RunCompileWorker();

}  // namespace tensord::server
