#include "server/daemon/signals.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <string_view>
#include <tuple>

#include "core/base/status_macros.h"
#include "proto/wire/posix.h"

namespace tensord::server {
namespace {

int signal_socket = -1;

void PassSignalOn(int number) {
  const int saved_errno = errno;
  const auto byte = static_cast<char>(number);
  send(signal_socket, &byte, 1, MSG_DONTWAIT);
  errno = saved_errno;
}

std::atomic<int> overdue_status = 0;

void ExitOverdue(int /*number*/) {
  constexpr std::string_view kWhy =
      "tensord: exiting without waiting for work that has not stopped\n";
  std::ignore = write(STDERR_FILENO, kWhy.data(), kWhy.size());
  _exit(overdue_status);
}

}  // namespace

void ExitDeadline::Set(std::chrono::seconds delay, int status) {
  overdue_status = status;
  std::signal(SIGALRM, ExitOverdue);
  alarm(delay.count());
}

ExitDeadline::~ExitDeadline() { alarm(0); }

absl::StatusOr<Signals> Signals::Watch(bool also_end_of_input) {
  TD_ASSIGN_OR_RETURN(auto ends, wire::SocketPair());
  static const FileDescriptor write_end = std::move(ends.second);
  signal_socket = write_end.get();
  for (const int number : {SIGHUP, SIGINT, SIGTERM}) {
    struct sigaction action{};
    action.sa_handler = PassSignalOn;
    action.sa_flags = SA_RESTART | (number == SIGHUP ? 0 : SA_RESETHAND);
    sigaction(number, &action, nullptr);
  }
  std::signal(SIGPIPE, SIG_IGN);
  return Signals(std::move(ends.first), also_end_of_input);
}

Signal Signals::Wait(std::chrono::milliseconds timeout) const {
  pollfd watched[] = {{.fd = socket_.get(), .events = POLLIN},
                      {.fd = STDIN_FILENO, .events = POLLIN}};
  if (poll(watched, watches_input_ ? 2 : 1, static_cast<int>(timeout.count())) <= 0) {
    return Signal::kNone;
  }
  char byte = 0;
  if (watched[0].revents == 0)
    return read(STDIN_FILENO, &byte, 1) > 0 ? Signal::kNone : Signal::kStop;
  if (read(socket_.get(), &byte, 1) != 1) return Signal::kNone;
  if (byte == SIGHUP) return Signal::kReload;
  return byte == SIGTERM ? Signal::kDrain : Signal::kStop;
}

}  // namespace tensord::server
