#include "tests/server/harness/loopback.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <cstdlib>

namespace tensord::harness {
namespace {

sockaddr_in LoopbackAddress(int port) {
  return {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
}

FileDescriptor WithoutDelay(int socket) {
  const int on = 1;
  if (socket >= 0) setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
  return FileDescriptor(socket);
}

FileDescriptor NewSocket() { return WithoutDelay(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)); }

}  // namespace

LoopbackListener::LoopbackListener() : socket(NewSocket()) {
  sockaddr_in bound = LoopbackAddress(0);
  auto* const generic = reinterpret_cast<sockaddr*>(&bound);
  socklen_t size = sizeof(bound);
  if (bind(socket.get(), generic, size) != 0 || listen(socket.get(), SOMAXCONN) != 0 ||
      getsockname(socket.get(), generic, &size) != 0) {
    std::abort();
  }
  port = ntohs(bound.sin_port);
}

FileDescriptor LoopbackListener::Accept() const {
  return WithoutDelay(accept4(socket.get(), nullptr, nullptr, SOCK_CLOEXEC));
}

void LoopbackListener::Stop() const { shutdown(socket.get(), SHUT_RDWR); }

FileDescriptor ConnectToLoopback(int port) {
  FileDescriptor socket = NewSocket();
  const sockaddr_in peer = LoopbackAddress(port);
  const bool connected =
      connect(socket.get(), reinterpret_cast<const sockaddr*>(&peer), sizeof(peer)) == 0;
  return connected ? std::move(socket) : FileDescriptor();
}

}  // namespace tensord::harness
