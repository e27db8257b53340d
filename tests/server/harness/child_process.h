// Programs that a test or a benchmark runs.
#pragma once

#include <absl/status/statusor.h>
#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "core/base/file.h"

namespace tensord::harness {

// Its standard output is read here. Destroying it kills it, and so does the end of this process.
class ChildProcess {
 public:
  // With `merge_errors`, its standard error is read here too.
  explicit ChildProcess(std::vector<std::string> command, bool merge_errors = false);
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;
  ~ChildProcess();

  pid_t pid() const { return pid_; }
  // Without its newline. Empty at the end of the output, or after a minute.
  std::string ReadLine();
  std::string ReadRest();
  // Sends a signal unless it is zero, and gives the exit status, or 128 plus the fatal signal.
  int Finish(int signal = 0);

 private:
  bool ReadByte(char& byte);

  pid_t pid_ = -1;
  int exit_status_ = -1;
  FileDescriptor stdio_;
};

// These give the exit status and all output.
std::pair<int, std::string> RunToEnd(std::vector<std::string> command);
std::pair<int, std::string> RunTensord(std::vector<std::string> flags);

// This build's tensord, listening. It is stopped in good order when this goes.
class DaemonProcess {
 public:
  // `launcher` is a program that runs it in its own place, such as prlimit, with its flags.
  static absl::StatusOr<std::unique_ptr<DaemonProcess>> Start(
      std::vector<std::string> flags = {}, const std::vector<std::string>& listen = {"127.0.0.1:0"},
      const std::vector<std::string>& launcher = {});
  explicit DaemonProcess(std::vector<std::string> command) : process_(std::move(command)) {}
  ~DaemonProcess();

  const std::string& address(size_t index = 0) const { return addresses_[index]; }
  // The next address that it prints, after "health on " or "metrics on ".
  std::string ReadAddress();
  ChildProcess& process() { return process_; }

 private:
  ChildProcess process_;
  std::vector<std::string> addresses_;
};

// A number from /proc/PID/status, such as "Threads", or "VmHWM" in KiB.
int64_t ProcessStatistic(pid_t pid, const std::string& name);

// Whether `condition` comes true in time.
bool Eventually(const std::function<bool()>& condition,
                std::chrono::milliseconds limit = std::chrono::seconds(30));

}  // namespace tensord::harness
