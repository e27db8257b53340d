#include "server/compile/worker_process.h"

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <vector>

#include "core/base/status_macros.h"
#include "server/compile/compile_service.h"
#include "server/compile/process_memory.h"

namespace tensord::server {
namespace {

// What finds libraries and tools, and what configures a sanitizer.
constexpr const char* kInheritedVariables[] = {
    "PATH=",      "LD_LIBRARY_PATH=", "CUDA_HOME=",    "CUDA_PATH=",
    "ROCM_PATH=", "ASAN_OPTIONS=",    "TSAN_OPTIONS=", "UBSAN_OPTIONS=",
};

std::vector<char*> WorkerEnvironment() {
  std::vector<char*> variables;
  for (char** variable = environ; *variable != nullptr; ++variable) {
    for (const char* prefix : kInheritedVariables) {
      if (absl::StartsWith(*variable, prefix)) variables.push_back(*variable);
    }
  }
  variables.push_back(nullptr);
  return variables;
}

// Forking would copy the daemon's page tables and its other threads' held locks.
absl::StatusOr<pid_t> SpawnWorker(const std::string& program, int socket, int output) {
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, output, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&files, output, STDERR_FILENO);
  posix_spawn_file_actions_adddup2(&files, socket, kWorkerSocket);
  posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addclosefrom_np(&files, kWorkerSocket + 1);

  // In a group of its own it is killed together with its children, and not by the daemon's Ctrl-C.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK);
  sigset_t no_signals;
  sigemptyset(&no_signals);
  posix_spawnattr_setsigmask(&attributes, &no_signals);

  std::string flag = kCompileWorkerFlag;
  char* const arguments[] = {program_invocation_name, flag.data(), nullptr};
  pid_t pid = 0;
  const int error = posix_spawn(&pid, program.c_str(), &files, &attributes, arguments,
                                WorkerEnvironment().data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  if (error == 0) return pid;
  if (error == EAGAIN) return absl::ResourceExhaustedError(kOutOfThreadsNotice);
  errno = error;
  return FileError("start the compile worker", program);
}

std::string EndOfOutput(const FileDescriptor& output) {
  std::string text(1024, '\0');
  const off_t start = std::max<off_t>(0, lseek(output.get(), 0, SEEK_END) - std::ssize(text));
  text.resize(std::max<ssize_t>(0, pread(output.get(), text.data(), text.size(), start)));
  return std::string(absl::StripAsciiWhitespace(text));
}

}  // namespace

absl::StatusOr<std::unique_ptr<WorkerProcess>> WorkerProcess::Start(
    const std::string& program, const WorkerSettings& settings) {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) {
    return FileError("make a socket for", program);
  }
  FileDescriptor ours(ends[0]);
  const FileDescriptor theirs(ends[1]);
  FileDescriptor output(memfd_create("compile-worker-output", MFD_CLOEXEC));
  if (!output.valid() || fcntl(output.get(), F_SETFL, O_APPEND) != 0) {
    return FileError("make an output file for", program);
  }
  TD_ASSIGN_OR_RETURN(const pid_t pid, SpawnWorker(program, theirs.get(), output.get()));
  std::unique_ptr<WorkerProcess> worker(
      new WorkerProcess(pid, std::move(ours), std::move(output), settings.max_memory_bytes));
  // A worker that dies this early is explained by its first job.
  worker->socket_.set_deadline(WorkerSocket::Clock::now() + std::chrono::seconds(10));
  if (!worker->socket_.Send(EncodeWorkerSettings(settings)).ok()) worker->socket_.HangUp();
  return worker;
}

WorkerProcess::WorkerProcess(pid_t pid, FileDescriptor socket, FileDescriptor output,
                             int64_t max_memory_bytes)
    : pid_(pid),
      socket_(std::move(socket)),
      output_(std::move(output)),
      max_memory_bytes_(max_memory_bytes) {}

absl::StatusOr<std::string> WorkerProcess::Compile(const compiler::Job& job,
                                                   std::string_view program,
                                                   std::chrono::milliseconds time_limit,
                                                   std::stop_token stop) {
  const std::stop_callback interrupt(stop, [this] { socket_.HangUp(); });
  socket_.set_deadline(WorkerSocket::Clock::now() + time_limit);
  absl::StatusOr<std::string> answer;
  const absl::Status fault = Exchange(job, program, answer);
  // One job's output must not show up in the error of the next.
  if (fault.ok() && ftruncate(output_.get(), 0) == 0) return answer;
  const int wait_status = Kill();
  if (stop.stop_requested()) return absl::CancelledError("the compilation was cancelled");
  if (absl::IsDeadlineExceeded(fault)) {
    return absl::ResourceExhaustedError(
        absl::StrFormat("compiling took longer than the limit max-compile-time, %g s",
                        std::chrono::duration<double>(time_limit).count()));
  }
  return ExplainDeath(wait_status);
}

int64_t WorkerProcess::ResidentBytes() const { return MemoryOfProcess(pid_).resident_bytes; }

absl::Status WorkerProcess::Exchange(const compiler::Job& job, std::string_view program,
                                     absl::StatusOr<std::string>& answer) {
  TD_RETURN_IF_ERROR(socket_.Send(EncodeJob(job)));
  TD_RETURN_IF_ERROR(socket_.Send(program));
  TD_ASSIGN_OR_RETURN(const std::string encoded_status, socket_.Receive(max_memory_bytes_));
  if (absl::Status status = DecodeJobStatus(encoded_status); !status.ok()) {
    answer = std::move(status);
    return absl::OkStatus();
  }
  TD_ASSIGN_OR_RETURN(answer, socket_.Receive(max_memory_bytes_));
  return absl::OkStatus();
}

int WorkerProcess::Kill() {
  int wait_status = 0;
  if (pid_ > 0) {
    kill(-pid_, SIGKILL);
    TEMP_FAILURE_RETRY(waitpid(pid_, &wait_status, 0));
    pid_ = 0;
  }
  return wait_status;
}

absl::Status WorkerProcess::ExplainDeath(int wait_status) const {
  const std::string output = EndOfOutput(output_);
  if (absl::StrContains(output, kOutOfMemoryNotice)) {
    return absl::ResourceExhaustedError(absl::StrFormat(
        "compiling needed more memory than the limit max-compile-memory, %d", max_memory_bytes_));
  }
  if (absl::StrContains(output, kOutOfThreadsNotice)) {
    return absl::ResourceExhaustedError(kOutOfThreadsNotice);
  }
  const std::string cause =
      WIFSIGNALED(wait_status)
          ? absl::StrFormat("was ended by signal %d (%s)", WTERMSIG(wait_status),
                            strsignal(WTERMSIG(wait_status)))
          : absl::StrCat("exited with status ", WEXITSTATUS(wait_status));
  return absl::InternalError(absl::StrCat("the compiler's process ", cause,
                                          output.empty() ? "" : ": ", absl::CEscape(output)));
}

}  // namespace tensord::server
