#include "client/discovery/local_daemon.h"

#include <absl/strings/str_cat.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <vector>

#include "client/link/forked_sockets.h"
#include "client/link/pending.h"
#include "core/base/status_macros.h"
#include "proto/wire/posix.h"
#include "proto/wire/protocol.h"

extern char** environ;  // NOLINT(readability-redundant-declaration)

namespace tensord::client {
namespace {

constexpr std::chrono::seconds kStartTime{60};
constexpr std::chrono::seconds kStopTime{3};

std::string FindDaemon() {
  const char* named = std::getenv("TENSORD_DAEMON");
  if (named != nullptr && *named != '\0') return named;
  std::error_code error;  // Systems without /proc go on to the PATH.
  const auto beside =
      std::filesystem::read_symlink("/proc/self/exe", error).replace_filename("tensord");
  return !error && access(beside.c_str(), X_OK) == 0 ? beside.string() : "tensord";
}

std::string FolderTemplate() {
  constexpr char kName[] = "/tensord-XXXXXX";
  const char* temporary = std::getenv("TMPDIR");
  const bool usable = temporary != nullptr && *temporary == '/' &&
                      std::string_view(temporary).size() + 32 < wire::kMaxSocketPath;
  return absl::StrCat(usable ? temporary : "/tmp", kName);
}

}  // namespace

absl::StatusOr<std::unique_ptr<LocalDaemon>> LocalDaemon::Start(const CallOptions& call) {
  std::string folder = FolderTemplate();
  if (mkdtemp(folder.data()) == nullptr) {
    return wire::ErrnoError(absl::StatusCode::kUnavailable,
                            absl::StrCat("cannot make the folder ", wire::Quoted(folder)));
  }
  std::unique_ptr<LocalDaemon> daemon(new LocalDaemon());
  daemon->folder_ = folder;
  TD_RETURN_IF_ERROR(daemon->Spawn());
  TD_RETURN_IF_ERROR(daemon->AwaitListening(call));
  return daemon;
}

absl::Status LocalDaemon::Spawn() {
  TD_ASSIGN_OR_RETURN(auto ends, wire::SocketPair());
  KeepFromForkedChildren(ends.first.get());  // The daemon exits when this end closes.
  std::vector<std::string> words = {FindDaemon(),         "--private",   "--listen",
                                    address().ToString(), "--log-level", "warning"};
  std::vector<char*> arguments;
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);

  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, ends.second.get(), STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&files, ends.second.get(), STDOUT_FILENO);
  // In a process group of its own, it does not get the Ctrl-C that its client wants to handle.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  pid_t pid = -1;
  const int error =
      posix_spawnp(&pid, arguments[0], &files, &attributes, arguments.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  if (error != 0) {
    return absl::UnavailableError(
        absl::StrCat("the address `local` cannot run ", wire::Quoted(words[0]), ": ",
                     std::generic_category().message(error),
                     "; install the wheel tensord-server, or build the daemon with `./dev build` "
                     "and put it on the PATH or in TENSORD_DAEMON"));
  }
  pid_ = pid;
  stdio_ = std::move(ends.first);
  return {};
}

absl::Status LocalDaemon::AwaitListening(const CallOptions& call) const {
  const CallOptions limit = CallOptions::Timeout(kStartTime);
  while (!wire::WaitUntilReadable(stdio_.get(), std::chrono::milliseconds(50))) {
    TD_RETURN_IF_ERROR(Interruption(call));
    if (!Interruption(limit).ok()) return absl::UnavailableError("the local daemon does not start");
  }
  char line[256];
  if (recv(stdio_.get(), line, sizeof(line), 0) > 0) return {};
  return absl::UnavailableError("the local daemon exited while starting");
}

LocalDaemon::~LocalDaemon() {
  if (pid_ > 0) {
    // Unlike closing, this reaches the daemon even if another process also holds the socket.
    shutdown(stdio_.get(), SHUT_WR);
    const Clock::time_point limit = Clock::now() + kStopTime;
    while (waitpid(pid_, nullptr, WNOHANG) == 0) {
      if (Clock::now() >= limit) kill(pid_, SIGKILL);
      if (Clock::now() >= limit + kStopTime) break;
      usleep(1000);
    }
  }
  std::error_code ignored;
  std::filesystem::remove_all(folder_, ignored);
}

}  // namespace tensord::client
