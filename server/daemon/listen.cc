#include "server/daemon/listen.h"

#include <absl/strings/str_cat.h>
#include <fcntl.h>
#include <netdb.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <string>
#include <utility>

#include "core/base/status_macros.h"
#include "proto/wire/posix.h"
#include "proto/wire/protocol.h"
#include "server/daemon/ip_endpoint.h"

namespace tensord::server {
namespace {

using Sockets = std::vector<FileDescriptor>;

absl::StatusOr<Sockets> ListenOnFile(const std::string& path, mode_t mode) {
  if (struct stat file{}; lstat(path.c_str(), &file) == 0) {
    if (!S_ISSOCK(file.st_mode)) return absl::UnavailableError("the file is not a socket");
    if (wire::ConnectUnix(path).ok()) {
      return absl::UnavailableError("the socket is in use; is another tensord running?");
    }
    unlink(path.c_str());
  }
  // Changing the mode afterwards would leave a moment in which anyone could connect.
  const mode_t previous_mask = umask(ACCESSPERMS & ~mode);
  absl::StatusOr<FileDescriptor> socket = wire::ListenUnix(path);
  umask(previous_mask);
  TD_RETURN_IF_ERROR(socket.status());
  fcntl(socket->get(), F_SETFL, O_NONBLOCK);
  Sockets sockets;
  sockets.push_back(*std::move(socket));
  return sockets;
}

// The result is not valid if this machine has no such address.
absl::StatusOr<FileDescriptor> ListenOnPort(const addrinfo& candidate, int port) {
  // The port is at the same place in an IPv6 address.
  reinterpret_cast<sockaddr_in*>(candidate.ai_addr)->sin_port = htons(port);
  FileDescriptor fd(socket(candidate.ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  const int on = 1;
  const int off = 0;
  if (fd.valid() && setsockopt(fd.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) == 0 &&
      (candidate.ai_family != AF_INET6 ||
       setsockopt(fd.get(), IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof(off)) == 0) &&
      bind(fd.get(), candidate.ai_addr, candidate.ai_addrlen) == 0 &&
      listen(fd.get(), SOMAXCONN) == 0) {
    return fd;
  }
  if (errno == EADDRNOTAVAIL || errno == EAFNOSUPPORT) return FileDescriptor();
  if (errno != EADDRINUSE) return wire::ErrnoError(absl::StatusCode::kUnavailable, "bind");
  return absl::UnavailableError("the port is in use; is another tensord running?");
}

// A `port` of zero is replaced with the one that the system picks.
absl::StatusOr<Sockets> ListenOnHost(const std::string& host, int& port) {
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host.c_str(), nullptr, &hints, &found)) {
    return absl::UnavailableError(gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, freeaddrinfo);
  Sockets sockets;
  std::vector<std::string> tried;  // A hosts file can list an address twice.
  for (; found != nullptr; found = found->ai_next) {
    std::string bytes(reinterpret_cast<const char*>(found->ai_addr), found->ai_addrlen);
    if (std::ranges::count(tried, bytes) > 0) continue;
    tried.push_back(std::move(bytes));
    TD_ASSIGN_OR_RETURN(FileDescriptor socket, ListenOnPort(*found, port));
    if (!socket.valid()) continue;
    port = IpEndpoint::LocalOf(socket.get()).value_or(IpEndpoint()).port;
    sockets.push_back(std::move(socket));
  }
  return sockets;
}

absl::StatusOr<Sockets> ListenOnTcp(wire::Address& address) {
  // Either of these means all of the machine's addresses, of both families where it has IPv6.
  const bool everywhere = address.host == "0.0.0.0" || address.host == "::";
  TD_ASSIGN_OR_RETURN(Sockets sockets,
                      ListenOnHost(everywhere ? "::" : address.host, address.port));
  if (sockets.empty() && everywhere) {
    TD_ASSIGN_OR_RETURN(sockets, ListenOnHost("0.0.0.0", address.port));
  }
  if (sockets.empty()) return absl::UnavailableError("this machine has no such address");
  return sockets;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Listener>> Listener::Open(const wire::Address& address,
                                                         mode_t socket_mode) {
  wire::Address bound = address;
  absl::StatusOr<Sockets> sockets =
      address.is_unix() ? ListenOnFile(address.path, socket_mode) : ListenOnTcp(bound);
  if (sockets.ok()) return std::make_unique<Listener>(std::move(bound), *std::move(sockets));
  return absl::UnavailableError(absl::StrCat("cannot listen on ", wire::Quoted(address.ToString()),
                                             ": ", sockets.status().message()));
}

Listener::Listener(wire::Address address, std::vector<FileDescriptor> sockets)
    : address_(std::move(address)), sockets_(std::move(sockets)) {}

Listener::~Listener() {
  if (address_.is_unix()) unlink(address_.path.c_str());
}

}  // namespace tensord::server
