// One compile worker, as the daemon sees it.
#pragma once

#include <absl/status/statusor.h>
#include <sys/types.h>

#include <chrono>
#include <memory>
#include <stop_token>
#include <string>
#include <string_view>

#include "core/base/file.h"
#include "server/compile/worker_protocol.h"
#include "server/compile/worker_socket.h"

namespace tensord::server {

// Destroying it kills the process.
class WorkerProcess {
 public:
  // Returns while the process warms up. It inherits no descriptor and no secret of the daemon's.
  static absl::StatusOr<std::unique_ptr<WorkerProcess>> Start(const std::string& program,
                                                              const WorkerSettings& settings);
  WorkerProcess(const WorkerProcess&) = delete;
  WorkerProcess& operator=(const WorkerProcess&) = delete;
  ~WorkerProcess() { Kill(); }

  // Gives the encoded plan. A stop or the end of the time limit kills the process.
  absl::StatusOr<std::string> Compile(const compiler::Job& job, std::string_view program,
                                      std::chrono::milliseconds time_limit, std::stop_token stop);

  bool IsAlive() const { return pid_ > 0 && !socket_.IsHungUp(); }
  int64_t ResidentBytes() const;

 private:
  WorkerProcess(pid_t pid, FileDescriptor socket, FileDescriptor output, int64_t max_memory_bytes);

  // Fails if the worker does; a program's own fault goes into `answer`.
  absl::Status Exchange(const compiler::Job& job, std::string_view program,
                        absl::StatusOr<std::string>& answer);
  // Gives the status that waitpid reports.
  int Kill();
  absl::Status ExplainDeath(int wait_status) const;

  pid_t pid_;  // Zero once reaped.
  WorkerSocket socket_;
  FileDescriptor output_;  // What the process printed during the current job.
  int64_t max_memory_bytes_;
};

}  // namespace tensord::server
