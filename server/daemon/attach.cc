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
#include "server/daemon/socket_owner.h"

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

// Whoever runs a daemon sees its clients' tensors and tokens, and any user can listen on a port.
bool IsTrusted(std::optional<uid_t> owner) {
  constexpr uid_t kFirstPerson = 1000;
  // systemd gives these to services.
  constexpr uid_t kFirstDynamic = 61184;
  constexpr uid_t kLastDynamic = 65519;
  return owner && (*owner == geteuid() || *owner < kFirstPerson ||
                   (*owner >= kFirstDynamic && *owner <= kLastDynamic));
}

// Only one that is serving takes a new client. NOT_FOUND if there is none to wait for, as when it
// has TLS.
absl::StatusOr<FileDescriptor> ConnectToShared(const AttachOptions& options) {
  absl::Status failure = absl::NotFoundError("there is no shared daemon");
  for (const wire::Address& address : options.shared) {
    if (!address.is_local()) continue;
    absl::StatusOr<FileDescriptor> link = ConnectTo(address);
    if (!link.ok()) {
      failure = absl::NotFoundError(link.status().message());
      continue;
    }
    // By its answer, the first connection has been accepted too, and so has an owner.
    const absl::Status health = AskForHealth(address);
    if (absl::IsNotFound(health)) continue;
    if (!options.trusts_any_owner && !IsTrusted(OwnerOfTcpPeer(link->get()).value_or(std::nullopt)))
      continue;
    if (options.only.empty()) TD_RETURN_IF_ERROR(health);
    return link;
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

absl::Status Attach(const AttachOptions& options) {
  if (options.only == wire::kSharedDaemon)
    return Relay(ConnectToShared(options), wire::kSharedDaemon);
  if (const auto own = ConnectToOwnDaemon(); own.ok()) return Relay(own, wire::kOwnDaemon);
  if (options.only.empty()) {
    const absl::StatusOr<FileDescriptor> link = ConnectToShared(options);
    if (!absl::IsNotFound(link.status())) return Relay(link, wire::kSharedDaemon);
  }
  return Relay(StartOwnDaemon(), wire::kOwnDaemon);
}

}  // namespace tensord::server
