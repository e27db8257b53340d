#include "server/daemon/acceptor.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <utility>

#include "proto/wire/posix.h"
#include "server/daemon/ip_endpoint.h"
#include "server/telemetry/log.h"

namespace tensord::server {
namespace {

using std::chrono::steady_clock;

constexpr std::chrono::milliseconds kAnonymousCheckInterval{250};
// A fast link brings a few hundred MB in this time.
constexpr std::chrono::milliseconds kReceiveCheckInterval{50};
// Connections wait in the kernel's queue meanwhile.
constexpr std::chrono::milliseconds kPauseWhenFull{20};
constexpr std::chrono::minutes kWarningInterval{1};

// gRPC names a connection that it was handed without TLS after its descriptor.
std::string PlainName(int socket) { return absl::StrCat("fd:", socket); }

// With TLS it takes the address of the other end.
std::string TlsName(const IpEndpoint& remote) {
  return absl::StrCat(remote.is_ipv4() ? "ipv4:" : "ipv6:", remote.Host(),
                      remote.scope == 0 ? "" : absl::StrCat("%", remote.scope), ":", remote.port);
}

// A host can pick any address in 127/8, and usually any in its IPv6 /64.
std::string OriginOf(const SocketOwner& user, std::optional<IpEndpoint> remote) {
  if (user) return absl::StrCat("user ", *user);
  if (!remote || remote->is_loopback()) return "this machine";
  if (!remote->is_ipv4()) remote->address[2] = remote->address[3] = 0;
  return remote->Host();
}

// As gRPC does for the connections that it accepts itself.
void SetTcpOptions(int socket) {
  const int on = 1;
  setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
  setsockopt(socket, IPPROTO_TCP, TCP_USER_TIMEOUT, &kSilenceLimitMs, sizeof(kSilenceLimitMs));
}

}  // namespace

std::string ConnectionName(const std::string& grpc_peer) {
  // It is a URI, such as ipv6:%5B::1%5D:40000.
  return absl::StrReplaceAll(grpc_peer,
                             {{"%5B", ""}, {"%5D", ""}, {"[", ""}, {"]", ""}, {"%25", "%"}});
}

absl::StatusOr<std::unique_ptr<Acceptor>> Acceptor::Start(std::vector<Port> ports,
                                                          mode_t socket_mode,
                                                          Connections& connections) {
  FileDescriptor stop_event(eventfd(0, EFD_CLOEXEC));
  if (!stop_event.valid()) {
    return wire::ErrnoError(absl::StatusCode::kResourceExhausted, "cannot make an eventfd");
  }
  return std::make_unique<Acceptor>(std::move(ports), socket_mode, connections,
                                    std::move(stop_event));
}

Acceptor::Acceptor(std::vector<Port> ports, mode_t socket_mode, Connections& connections,
                   FileDescriptor stop_event)
    : ports_(std::move(ports)),
      socket_mode_(socket_mode),
      connections_(connections),
      stop_event_(std::move(stop_event)),
      thread_([this] { AcceptUntilStopped(); }) {}

Acceptor::~Acceptor() {
  eventfd_write(stop_event_.get(), 1);
  thread_.join();
}

void Acceptor::AcceptUntilStopped() {
  std::vector<pollfd> watched;
  std::vector<const Port*> port_of;
  for (const Port& port : ports_) {
    for (const FileDescriptor& socket : port.listener->sockets()) {
      watched.push_back({.fd = socket.get(), .events = POLLIN});
      port_of.push_back(&port);
    }
  }
  watched.push_back({.fd = stop_event_.get(), .events = POLLIN});

  steady_clock::time_point next_check = steady_clock::now();
  while (watched.back().revents == 0) {
    // It fails if the limit on descriptors has been lowered below their number.
    bool has_room = poll(watched.data(), watched.size(), kReceiveCheckInterval.count()) >= 0;
    for (size_t i = 0; has_room && i < port_of.size(); ++i) {
      if (watched[i].revents != 0) has_room = AcceptOne(*port_of[i], watched[i].fd);
    }
    if (!has_room) std::this_thread::sleep_for(kPauseWhenFull);
    connections_.CheckReceiving();
    if (steady_clock::now() < next_check) continue;
    connections_.CheckAnonymous();
    next_check = steady_clock::now() + kAnonymousCheckInterval;
  }
}

bool Acceptor::AcceptOne(const Port& port, int listening_socket) {
  if (!connections_.HasRoom()) return false;
  const int socket = accept4(listening_socket, nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK);
  if (socket >= 0) {
    if (Register(port.listener->address(), socket)) {
      port.serve(socket);
    } else {
      close(socket);
    }
    return true;
  }
  if (errno == EAGAIN || errno == EINTR || errno == ECONNABORTED) return true;
  const absl::Status cause =
      wire::ErrnoError(absl::StatusCode::kUnavailable, "new connections have to wait");
  if (steady_clock::now() >= next_warning_) {
    next_warning_ = steady_clock::now() + kWarningInterval;
    Log(LogLevel::kWarning, std::string(cause.message()));
  }
  return false;
}

bool Acceptor::Register(const wire::Address& address, int socket) {
  if (address.is_unix()) {
    const SocketOwner user = OwnerOfUnixPeer(socket, socket_mode_);
    return connections_.Add(PlainName(socket), socket, {user, OriginOf(user, std::nullopt)});
  }
  SetTcpOptions(socket);
  const absl::StatusOr<SocketOwner> user = OwnerOfTcpPeer(socket);
  const std::optional<IpEndpoint> remote = IpEndpoint::RemoteOf(socket);
  return user.ok() && remote &&
         connections_.Add(address.tls ? TlsName(*remote) : PlainName(socket), socket,
                          {*user, OriginOf(*user, remote)});
}

}  // namespace tensord::server
