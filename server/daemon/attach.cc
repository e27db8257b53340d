#include "server/daemon/attach.h"

#include <absl/strings/str_cat.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include <iostream>
#include <memory>
#include <thread>

#include "core/base/status_macros.h"
#include "proto/wire/attach.h"
#include "proto/wire/posix.h"
#include "server/daemon/health.h"
#include "server/daemon/own_daemon.h"

namespace tensord::server {
namespace {

absl::StatusOr<FileDescriptor> ConnectTo(const wire::Address& address) {
  if (address.is_unix()) return wire::ConnectUnix(address.path);
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error =
          getaddrinfo(address.host.c_str(), std::to_string(address.port).c_str(), &hints, &found)) {
    return absl::UnavailableError(gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, freeaddrinfo);
  for (; found != nullptr; found = found->ai_next) {
    FileDescriptor link(socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
    const int on = 1;
    setsockopt(link.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
    if (connect(link.get(), found->ai_addr, found->ai_addrlen) == 0) return link;
  }
  return wire::ErrnoError(absl::StatusCode::kUnavailable,
                          "no daemon listens at " + address.ToString());
}

// One that has TLS fails the question about its health. A daemon that is stopping fails it too, but
// is still the one for a client that has its session there.
absl::StatusOr<FileDescriptor> ConnectToShared(const std::vector<wire::Address>& addresses,
                                               bool must_be_serving) {
  absl::Status failure = absl::UnavailableError("no shared daemon is serving");
  for (const wire::Address& address : addresses) {
    if (!address.is_local()) continue;
    absl::StatusOr<FileDescriptor> link = ConnectTo(address);
    if (link.ok() && (!must_be_serving || AskForHealth(address).ok())) return link;
    if (!link.ok()) failure = link.status();
  }
  return failure;
}

void CopyUntilEnd(int from, int to) {
  std::vector<char> buffer(size_t{256} << 10);
  for (ssize_t count = 0; (count = read(from, buffer.data(), buffer.size())) > 0;) {
    for (ssize_t done = 0, written = 0; done < count; done += written) {
      written = write(to, buffer.data() + done, count - done);
      if (written < 0) return;
    }
  }
}

absl::Status Relay(const absl::StatusOr<FileDescriptor>& daemon, const char* kind) {
  TD_RETURN_IF_ERROR(daemon.status());
  std::cout << wire::kAttachedPrefix << kind << '\n' << std::flush;
  const int link = daemon->get();
  // It may still be reading when the process ends.
  std::thread([link] {
    CopyUntilEnd(STDIN_FILENO, link);
    shutdown(link, SHUT_WR);
  }).detach();
  CopyUntilEnd(link, STDOUT_FILENO);
  _exit(0);
}

}  // namespace

absl::Status Attach(const std::vector<wire::Address>& shared, const std::string& only) {
  if (only == wire::kSharedDaemon)
    return Relay(ConnectToShared(shared, /*must_be_serving=*/false), wire::kSharedDaemon);
  if (const auto own = ConnectToOwnDaemon(); own.ok()) return Relay(own, wire::kOwnDaemon);
  if (only.empty()) {
    const absl::StatusOr<FileDescriptor> link = ConnectToShared(shared, /*must_be_serving=*/true);
    if (link.ok()) return Relay(link, wire::kSharedDaemon);
  }
  return Relay(StartOwnDaemon(), wire::kOwnDaemon);
}

}  // namespace tensord::server
