#include "server/daemon/own_daemon.h"

#include <absl/strings/str_cat.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>
#include <thread>
#include <vector>

#include "core/base/status_macros.h"
#include "proto/wire/posix.h"

namespace tensord::server {
namespace {

namespace fs = std::filesystem;

// In its folder.
constexpr char kOwnSocket[] = "socket";
constexpr char kOwnLog[] = "log";

// Where the XDG Base Directory Specification puts one kind of file.
fs::path BaseFolder(const char* variable, const char* under_home) {
  const char* const set = std::getenv(variable);
  const char* const home = std::getenv("HOME");
  return set != nullptr && *set == '/' ? fs::path(set)
                                       : fs::path(home != nullptr ? home : "/") / under_home;
}

// Several machines may share a home folder.
fs::path OwnFolder() {
  utsname machine = {};
  uname(&machine);
  return BaseFolder("XDG_STATE_HOME", ".local/state") / "tensord-ssh" / machine.nodename;
}

absl::StatusOr<pid_t> SpawnDetached(const fs::path& folder) {
  std::vector<std::string> words = {fs::read_symlink("/proc/self/exe"),
                                    "--listen",
                                    absl::StrCat("unix:", kOwnSocket),
                                    "--state-dir",
                                    folder / "state",
                                    "--cache-dir",
                                    BaseFolder("XDG_CACHE_HOME", ".cache") / "tensord"};
  std::vector<char*> arguments;
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, kOwnLog, O_WRONLY | O_CREAT | O_APPEND,
                                   S_IRUSR | S_IWUSR);
  posix_spawn_file_actions_adddup2(&files, STDOUT_FILENO, STDERR_FILENO);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);
  pid_t pid = -1;
  errno = posix_spawn(&pid, arguments[0], &files, &attributes, arguments.data(), environ);
  const absl::Status status = errno == 0 ? absl::OkStatus() : FileError("run", words[0]);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  TD_RETURN_IF_ERROR(status);
  return pid;
}

std::string LastLineOfLog() {
  std::ifstream log(kOwnLog);
  std::string last;
  for (std::string line; std::getline(log, line);) last = line;
  return last;
}

}  // namespace

absl::StatusOr<FileDescriptor> ConnectToOwnDaemon() {
  if (chdir(OwnFolder().c_str()) != 0) return FileError("enter", OwnFolder());
  return wire::ConnectUnix(kOwnSocket);
}

absl::StatusOr<FileDescriptor> StartOwnDaemon() {
  const fs::path folder = OwnFolder();
  umask(S_IRWXG | S_IRWXO);
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) errno = error.value();
  if (error || chdir(folder.c_str()) != 0) return FileError("make", folder);
  const FileDescriptor lock(open("starting", O_RDWR | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR));
  if (!lock.valid() || flock(lock.get(), LOCK_EX) != 0) return FileError("lock", folder);
  if (auto link = wire::ConnectUnix(kOwnSocket); link.ok()) return link;

  TD_ASSIGN_OR_RETURN(const pid_t pid, SpawnDetached(folder));
  while (waitpid(pid, nullptr, WNOHANG) == 0) {
    if (auto link = wire::ConnectUnix(kOwnSocket); link.ok()) {
      std::ofstream("pid") << pid << '\n';
      return link;
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  return absl::UnavailableError(absl::StrCat(
      "the daemon did not start; ", (folder / kOwnLog).string(), " ends: ", LastLineOfLog()));
}

}  // namespace tensord::server
