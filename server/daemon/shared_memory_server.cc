#include "server/daemon/shared_memory_server.h"

#include <absl/strings/str_cat.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <utility>

#include "server/telemetry/log.h"

namespace tensord::server {
namespace {

// A client names its session as soon as it has connected, so few ever wait, and not for long.
constexpr std::chrono::seconds kSessionNameTimeout{2};
constexpr size_t kMostWaitingClients = 16;
constexpr std::chrono::milliseconds kPollInterval{250};
constexpr std::chrono::milliseconds kPauseAfterFailure{20};

// The name arrives in one piece, being short and written at once.
std::string ReadSessionName(int socket) {
  char line[256];
  const ssize_t count = recv(socket, line, sizeof(line), 0);
  return count > 0 && line[count - 1] == '\n' ? std::string(line, count - 1) : "";
}

}  // namespace

SharedMemoryServer::SharedMemoryServer(std::unique_ptr<Listener> listener, mode_t socket_mode,
                                       Service& service)
    : listener_(std::move(listener)),
      socket_mode_(socket_mode),
      service_(service),
      thread_([this](const std::stop_token& stop) { ServeUntilStopped(stop); }) {}

SharedMemoryServer::~SharedMemoryServer() {
  thread_.request_stop();
  shutdown(listener_->sockets()[0].get(), SHUT_RDWR);  // Ends the thread's poll.
}

void SharedMemoryServer::ServeUntilStopped(const std::stop_token& stop) {
  while (!stop.stop_requested()) {
    std::vector<pollfd> watched;
    for (const WaitingClient& client : waiting_) {
      watched.push_back({.fd = client.socket.get(), .events = POLLIN});
    }
    watched.push_back({.fd = listener_->sockets()[0].get(), .events = POLLIN});
    if (poll(watched.data(), watched.size(), kPollInterval.count()) < 0) {
      std::this_thread::sleep_for(kPauseAfterFailure);
    }
    for (size_t i = waiting_.size(); i-- > 0;) {
      const bool has_spoken = watched[i].revents != 0;
      if (has_spoken) Answer(waiting_[i]);
      if (has_spoken || std::chrono::steady_clock::now() > waiting_[i].deadline) {
        waiting_.erase(waiting_.begin() + static_cast<ptrdiff_t>(i));
      }
    }
    if (watched.back().revents != 0 && !stop.stop_requested()) AcceptOne();
  }
}

void SharedMemoryServer::AcceptOne() {
  FileDescriptor socket(
      accept4(listener_->sockets()[0].get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
  if (!socket.valid()) return std::this_thread::sleep_for(kPauseAfterFailure);
  const SocketOwner user = OwnerOfUnixPeer(socket.get(), socket_mode_);
  if (waiting_.size() == kMostWaitingClients) {
    // The user with the most waiting clients loses the oldest.
    waiting_.erase(std::ranges::max_element(waiting_, {}, [&](const WaitingClient& client) {
      return std::ranges::count(waiting_, client.user, &WaitingClient::user);
    }));
  }
  waiting_.push_back(
      {std::move(socket), user, std::chrono::steady_clock::now() + kSessionNameTimeout});
}

void SharedMemoryServer::Answer(const WaitingClient& client) {
  const std::string session = ReadSessionName(client.socket.get());
  if (session.empty()) return;
  const absl::Status shared =
      service_.ShareMemory(session, {.unix_user = client.user}, client.socket.get());
  if (!shared.ok()) Log(LogLevel::kDebug, absl::StrCat("shared no memory: ", shared.ToString()));
}

}  // namespace tensord::server
