#include "server/compile/worker_loop.h"

#include <absl/strings/str_cat.h>
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <fstream>
#include <new>
#include <system_error>
#include <thread>

#include "core/base/status_macros.h"
#include "core/plan/plan_codec.h"
#include "server/compile/process_memory.h"
#include "server/compile/sandbox.h"
#include "server/compile/worker_protocol.h"
#include "server/compile/worker_socket.h"

namespace tensord::server {
namespace {

// The compiler recurses along chains of instructions. Untouched stack costs no memory.
constexpr int64_t kCompileStackBytes = int64_t{512} << 20;
constexpr int64_t kHelperStackBytes = int64_t{64} << 20;
// Each compiling thread opens a few: a math library, and the linker's input and output.
constexpr rlim_t kMaxDescriptors = 256;

void SetStackSizeOfNewThreads(size_t bytes) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, bytes);
  pthread_setattr_default_np(&attributes);
  pthread_attr_destroy(&attributes);
}

void SetResourceLimit(int resource, rlim_t value) {
  const rlimit limit{value, value};
  setrlimit(resource, &limit);  // Fails only if the limit is already lower.
}

void CapMemory(const WorkerSettings& settings) {
  SetResourceLimit(RLIMIT_DATA, MemoryOfProcess(getpid()).data_bytes + settings.max_memory_bytes +
                                    settings.max_threads * kHelperStackBytes);
  std::set_new_handler([] {
    std::fputs(kOutOfMemoryNotice, stderr);
    _exit(EXIT_FAILURE);
  });
}

// Returning freed pages to the system makes the next job fault them all in again.
void KeepFreedMemory() {
  mallopt(M_TOP_PAD, 16 << 20);
  mallopt(M_MMAP_THRESHOLD, 16 << 20);
  mallopt(M_TRIM_THRESHOLD, 64 << 20);
}

absl::StatusOr<Plan> CompileJob(const compiler::Job& job, const WorkerFunctions& functions) {
  try {
    return functions.compile(job);
  } catch (const std::system_error& error) {
    return absl::ResourceExhaustedError(absl::StrCat(kOutOfThreadsNotice, ": ", error.what()));
  }
}

absl::Status ServeOneJob(WorkerSocket& socket, const WorkerFunctions& functions) {
  TD_ASSIGN_OR_RETURN(const std::string encoded_job, socket.Receive());
  TD_ASSIGN_OR_RETURN(compiler::Job job, DecodeJob(encoded_job));
  TD_ASSIGN_OR_RETURN(job.program, socket.Receive());
  const absl::StatusOr<Plan> plan = CompileJob(job, functions);
  TD_RETURN_IF_ERROR(socket.Send(EncodeJobStatus(plan.status())));
  return plan.ok() ? socket.Send(EncodePlan(*plan)) : absl::OkStatus();
}

void ServeAllJobs(WorkerSocket& socket, const WorkerSettings& settings,
                  const WorkerFunctions& functions) {
  SetStackSizeOfNewThreads(kHelperStackBytes);
  for (const Target& target : settings.warm_targets) functions.warm_up(target);
  CapMemory(settings);
  while (ServeOneJob(socket, functions).ok()) {
  }
  socket.HangUp();
}

absl::StatusOr<WorkerSettings> ReceiveSettings(WorkerSocket& socket) {
  TD_ASSIGN_OR_RETURN(const std::string bytes, socket.Receive());
  return DecodeWorkerSettings(bytes);
}

}  // namespace

int ServeCompileJobs(const WorkerFunctions& functions) {
  WorkerSocket socket{FileDescriptor(kWorkerSocket)};
  const absl::StatusOr<WorkerSettings> settings = ReceiveSettings(socket);
  if (!settings.ok()) {
    std::fputs("a compile worker can only be started by the daemon\n", stderr);
    return 2;
  }
  fcntl(kWorkerSocket, F_SETFD, FD_CLOEXEC);
  prctl(PR_SET_NAME, "tensord-compile");
  SetResourceLimit(RLIMIT_CORE, 0);
  SetResourceLimit(RLIMIT_NOFILE, kMaxDescriptors);
  // Its output and the linker's are files in memory, which RLIMIT_DATA does not count.
  SetResourceLimit(RLIMIT_FSIZE, settings->max_memory_bytes);
  std::ofstream("/proc/self/oom_score_adj") << 1000;  // A host short of memory spares the daemon.
  EnterSandbox(settings->secret_paths);
  KeepFreedMemory();
  SetStackSizeOfNewThreads(kCompileStackBytes);
  try {
    std::thread([&] { ServeAllJobs(socket, *settings, functions); }).detach();
  } catch (const std::system_error&) {
    std::fputs(kOutOfThreadsNotice, stderr);
    _exit(EXIT_FAILURE);
  }
  // PR_SET_PDEATHSIG would not do: it fires when the daemon's thread that spawned us ends.
  socket.AwaitHangUp();
  kill(-getpid(), SIGKILL);  // Our process group, which includes a running linker.
  _exit(EXIT_SUCCESS);
}

}  // namespace tensord::server
