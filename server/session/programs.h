// Compiles programs and loads them on devices.
#pragma once

#include <absl/status/statusor.h>

#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>
#include <utility>
#include <vector>

#include "backends/device.h"
#include "server/compile/compile_service.h"
#include "server/runtime/promise.h"
#include "server/runtime/reclaimer.h"

namespace tensord::server {

struct TenantResources;

// Totals over a program's successful executions. Only its device's tasks use them.
struct RunTimes {
  int64_t executions = 0;
  Clock::duration time{};
  Clock::duration least_each{};  // See LeastCountedTime.
};

struct LoadedProgram {
  struct Result {
    std::shared_ptr<const Shape> shape;
    int64_t bytes = 0;
    int64_t aliased_parameter = -1;
  };

  // Its part of the limits on loaded programs. First, so that it is given back last.
  std::vector<Quota::Ticket> tickets;
  backends::Device* device = nullptr;
  std::shared_ptr<const Plan> plan;
  std::unique_ptr<backends::Program> code;
  // The signature's leaves.
  std::vector<Shape> parameters;
  std::vector<Result> results;
  std::optional<std::chrono::nanoseconds> estimated_time;
  bool brief = false;  // See Work::brief.
  // Whoever reports these keeps them without keeping the program loaded.
  const std::shared_ptr<RunTimes> run_times = std::make_shared<RunTimes>();
};

using ProgramPromise = Promise<const LoadedProgram>;

struct Compilation {
  std::shared_ptr<const Plan> plan;
  std::shared_ptr<const LoadedProgram> loaded;  // Null for a named target.
  bool from_cache = false;
  Quota::Ticket place;  // Among the tenant's executables, if the client asked for the program.
};

// Thread-safe. Both calls block, and fill in the job's target and limits.
class ProgramLoader {
 public:
  ProgramLoader(std::unique_ptr<CompileService> compiler, const ServiceOptions& options)
      : compiler_(std::move(compiler)), options_(options) {}

  // A program for the client also needs a handle, and a place among the tenant's executables.
  enum class For : uint8_t { kClient, kDaemon };

  // A tenant's equal programs share one loaded copy, for as long as anyone holds it. No absent
  // session is ended before the program has compiled.
  absl::StatusOr<Compilation> Load(compiler::Job job, TenantResources& tenant,
                                   backends::Device& device, const Reclaimer& reclaimer, For user,
                                   std::stop_token stop);
  absl::StatusOr<Compilation> CompileFor(compiler::Job job, const std::string& tenant,
                                         const std::string& target, std::stop_token stop);

 private:
  using Key = std::pair<const backends::MemoryAccount*, std::string>;

  std::shared_ptr<const LoadedProgram> FindLoaded(const Key& key);
  void Remember(const Key& key, const std::shared_ptr<const LoadedProgram>& program);

  const std::unique_ptr<CompileService> compiler_;
  const ServiceOptions& options_;
  std::mutex mutex_;
  std::map<Key, std::weak_ptr<const LoadedProgram>> loaded_;
  size_t sweep_loaded_at_ = 0;
};

// Whether two layouts of one array put its elements in the same order.
bool SameMemoryOrder(const Shape& a, const Shape& b);

// The job of a program that takes `from` and gives the same values as `to`.
compiler::Job RelayoutJob(const Shape& from, const Shape& to);

}  // namespace tensord::server
