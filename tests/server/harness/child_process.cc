#include "tests/server/harness/child_process.h"

#include <absl/strings/str_cat.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <thread>

#include "proto/wire/posix.h"
#include "tests/support/scratch_folder.h"

namespace tensord::harness {

ChildProcess::ChildProcess(std::vector<std::string> command, bool merge_errors) {
  auto ends = wire::SocketPair().value();
  std::vector<char*> arguments;
  for (std::string& word : command) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  pid_ = fork();
  if (pid_ == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    dup2(ends.second.get(), STDIN_FILENO);
    dup2(ends.second.get(), STDOUT_FILENO);
    if (merge_errors) dup2(ends.second.get(), STDERR_FILENO);
    execvp(arguments[0], arguments.data());
    _exit(127);
  }
  stdio_ = std::move(ends.first);
}

ChildProcess::~ChildProcess() { Finish(SIGKILL); }

bool ChildProcess::ReadByte(char& byte) {
  return wire::WaitUntilReadable(stdio_.get(), std::chrono::minutes(1)) &&
         read(stdio_.get(), &byte, 1) == 1;
}

std::string ChildProcess::ReadLine() {
  std::string line;
  for (char byte = 0; ReadByte(byte) && byte != '\n';) line += byte;
  return line;
}

std::string ChildProcess::ReadRest() {
  std::string rest;
  for (char byte = 0; ReadByte(byte);) rest += byte;
  return rest;
}

int ChildProcess::Finish(int signal) {
  if (pid_ <= 0 || exit_status_ >= 0) return exit_status_;
  if (signal != 0) kill(pid_, signal);
  int status = 0;
  waitpid(pid_, &status, 0);
  exit_status_ = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
  return exit_status_;
}

std::pair<int, std::string> RunToEnd(std::vector<std::string> command) {
  ChildProcess process(std::move(command), /*merge_errors=*/true);
  std::string output = process.ReadRest();
  return {process.Finish(), std::move(output)};
}

std::pair<int, std::string> RunTensord(std::vector<std::string> flags) {
  flags.insert(flags.begin(), BuiltProgram("tensord"));
  return RunToEnd(flags);
}

absl::StatusOr<std::unique_ptr<DaemonProcess>> DaemonProcess::Start(
    std::vector<std::string> flags, const std::vector<std::string>& listen,
    const std::vector<std::string>& launcher) {
  flags.insert(flags.begin(), {BuiltProgram("tensord"), "--log-level", "warning"});
  flags.insert(flags.begin(), launcher.begin(), launcher.end());
  for (const std::string& address : listen) flags.insert(flags.end(), {"--listen", address});
  auto daemon = std::make_unique<DaemonProcess>(std::move(flags));
  const std::string prefix = "listening on ";
  while (daemon->addresses_.size() < listen.size()) {
    const std::string line = daemon->process_.ReadLine();
    if (!line.starts_with(prefix)) return absl::UnavailableError("the daemon did not start");
    daemon->addresses_.push_back(line.substr(prefix.size()));
  }
  return daemon;
}

DaemonProcess::~DaemonProcess() { process_.Finish(SIGINT); }

std::string DaemonProcess::ReadAddress() {
  const std::string line = process_.ReadLine();
  return line.substr(line.rfind(' ') + 1);
}

int64_t ProcessStatistic(pid_t pid, const std::string& name) {
  std::ifstream status(absl::StrCat("/proc/", pid, "/status"));
  for (std::string word; status >> word && word != name + ":";) {
  }
  int64_t value = -1;
  return status >> value ? value : -1;
}

bool Eventually(const std::function<bool()>& condition, std::chrono::milliseconds limit) {
  const auto end = std::chrono::steady_clock::now() + limit;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > end) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  return true;
}

}  // namespace tensord::harness
