#include "client/link/ssh_process.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>
#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <vector>

#include "client/link/endpoint.h"
#include "client/link/forked_sockets.h"
#include "core/base/status_macros.h"
#include "proto/wire/attach.h"
#include "proto/wire/posix.h"
#include "proto/wire/protocol.h"

extern char** environ;  // NOLINT(readability-redundant-declaration)

namespace tensord::client {
namespace {

constexpr int kNoSuchCommand = 127;  // A shell's exit status.
constexpr off_t kMostErrorBytes = 600;
constexpr int kMillisecondsToExit = 1000;

std::vector<std::string> SshCommand(const SshProcess::Login& login) {
  const auto& [address, only, avoids_master] = login;
  // These undo settings that are meant for a login. As a master, it would take the user's other
  // sessions with it when it ends.
  std::vector<std::string> words = {"ssh",
                                    "-T",
                                    "-a",
                                    "-x",
                                    "-oRemoteCommand=none",
                                    "-oClearAllForwardings=yes",
                                    "-oControlMaster=no",
                                    "-oPermitLocalCommand=no"};
  if (avoids_master) words.emplace_back("-oControlPath=none");
  if (!address.user.empty()) words.insert(words.end(), {"-l", address.user});
  if (!address.port.empty()) words.insert(words.end(), {"-p", address.port});
  // It means the same to every login shell. pip and pipx install into that folder.
  const std::string remote =
      absl::StrCat(R"(sh -c 'PATH="$PATH:$HOME/.local/bin"; exec tensord attach)",
                   only.empty() ? "" : " --only ", only, "'");
  words.insert(words.end(), {"--", address.host, remote});
  return words;
}

// As one line.
std::string LastWordsIn(FILE* file) {
  const off_t end = lseek(fileno(file), 0, SEEK_END);
  std::string text(std::clamp<off_t>(end, 0, kMostErrorBytes), '\0');
  text.resize(
      std::max<ssize_t>(pread(fileno(file), text.data(), text.size(), end - std::ssize(text)), 0));
  return wire::Printable(
      absl::StrJoin(absl::StrSplit(text, absl::ByAnyChar("\r\n"), absl::SkipWhitespace()), "; "));
}

}  // namespace

absl::StatusOr<std::unique_ptr<SshProcess>> SshProcess::Start(
    const SshProcess::Login& login, const std::function<absl::Status()>& interruption) {
  std::unique_ptr<SshProcess> ssh(new SshProcess());
  TD_RETURN_IF_ERROR(ssh->Spawn(login));
  TD_ASSIGN_OR_RETURN(const bool is_attached, ssh->AwaitAttachment(interruption));
  if (!is_attached) return ssh->ExplainExit(login.address);
  return ssh;
}

absl::Status SshProcess::Spawn(const SshProcess::Login& login) {
  if (errors_ == nullptr)
    return wire::ErrnoError(absl::StatusCode::kUnavailable, "cannot make a temporary file");
  fcntl(fileno(errors_.get()), F_SETFD, FD_CLOEXEC);
  TD_ASSIGN_OR_RETURN(auto ends, wire::SocketPair());
  KeepFromForkedChildren(ends.first.get());
  KeepFromForkedChildren(ends.second.get());
  std::vector<std::string> words = SshCommand(login);
  std::vector<char*> arguments;
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);

  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, ends.second.get(), STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&files, ends.second.get(), STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&files, fileno(errors_.get()), STDERR_FILENO);
  // To ask for a password it must stay in the terminal's process group, which also gets the Ctrl-C
  // that the program wants to handle.
  sigset_t blocked;
  sigemptyset(&blocked);
  sigaddset(&blocked, SIGINT);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &blocked);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
  pid_t pid = -1;
  const int error =
      posix_spawnp(&pid, arguments[0], &files, &attributes, arguments.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  if (error != 0) {
    return absl::UnavailableError(absl::StrCat(
        "cannot run ssh: ", std::generic_category().message(error), "; install OpenSSH's client"));
  }
  pid_ = pid;
  socket_ = std::move(ends.first);
  return {};
}

absl::StatusOr<bool> SshProcess::AwaitAttachment(
    const std::function<absl::Status()>& interruption) {
  constexpr size_t kLongestLine = 256;
  // A byte at a time, since what follows the line is gRPC's.
  for (std::string line;;) {
    TD_RETURN_IF_ERROR(interruption());
    if (!wire::WaitUntilReadable(socket(), std::chrono::milliseconds(20))) continue;
    char byte = 0;
    if (recv(socket(), &byte, 1, 0) != 1) return false;
    if (byte != '\n') {
      if (line.size() == kLongestLine) line.erase(0, 1);
      line += byte;
      continue;
    }
    for (const char* daemon : {wire::kSharedDaemon, wire::kOwnDaemon}) {
      if (line.ends_with(std::string(wire::kAttachedPrefix) + daemon)) daemon_ = daemon;
    }
    if (!daemon_.empty()) return true;
    line.clear();
  }
}

absl::Status SshProcess::ExplainExit(const SshAddress& address) {
  const int status = Reap();
  const std::string said = LastWordsIn(errors_.get());
  if (WIFEXITED(status) && WEXITSTATUS(status) == kNoSuchCommand) {
    return OutOfReach(
        absl::StrCat("tensord is not installed on ", address.host,
                     ". Copy the wheel of `./dev wheel server` there, and run `pipx install "
                     "\"WHEEL[cuda]\"`; or "
                     "link the program into ~/.local/bin (the host said: ",
                     said, ")"));
  }
  // Only `tensord attach` can tell that no daemon listens. ssh uses the same words for other
  // things.
  if (WIFEXITED(status) && WEXITSTATUS(status) == EXIT_FAILURE) return absl::UnavailableError(said);
  return OutOfReach(said.empty() ? "ssh exited without a message" : said);
}

bool SshProcess::IsOpen() const {
  pollfd watched = {.fd = socket()};
  return poll(&watched, 1, 0) <= 0;
}

int SshProcess::Reap() {
  int status = 0;
  for (int waited = 0; waitpid(pid_, &status, WNOHANG) == 0 && waited < 2 * kMillisecondsToExit;
       ++waited) {
    if (waited == kMillisecondsToExit) kill(pid_, SIGKILL);
    usleep(1000);
  }
  pid_ = -1;
  return status;
}

SshProcess::~SshProcess() {
  if (pid_ < 0) return;
  shutdown(socket(), SHUT_RDWR);
  if (waitpid(pid_, nullptr, WNOHANG) != 0) return;
  kill(pid_, SIGTERM);
  Reap();
}

}  // namespace tensord::client
