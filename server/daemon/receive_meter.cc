#include "server/daemon/receive_meter.h"

#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <algorithm>
#include <limits>

namespace tensord::server {
namespace {

// What HTTP/2 and TLS add to a message is received but never released. These cover it amply: the
// headers of a call, and the frames and records, which take 31 bytes of every 16 KiB.
constexpr int64_t kFramingBytesPerMessage = 512;
constexpr int64_t kBytesPerFramingByte = 256;

// A Unix socket has no count of its bytes. But its offset for MSG_PEEK, which gRPC does not use,
// goes down by each byte that is read. See SO_PEEK_OFF in socket(7).
constexpr int kCountdownStart = std::numeric_limits<int>::max();

bool IsUnixSocket(int socket) {
  int domain = 0;
  socklen_t size = sizeof(domain);
  return getsockopt(socket, SOL_SOCKET, SO_DOMAIN, &domain, &size) == 0 && domain == AF_UNIX;
}

void StartCountdown(int socket) {
  setsockopt(socket, SOL_SOCKET, SO_PEEK_OFF, &kCountdownStart, sizeof(kCountdownStart));
}

}  // namespace

ReceiveMeter::ReceiveMeter(int socket) : socket_(socket), is_unix_(IsUnixSocket(socket)) {
  if (is_unix_) StartCountdown(socket_);
}

void ReceiveMeter::Release(int64_t message_bytes) {
  newly_released_ += message_bytes + message_bytes / kBytesPerFramingByte + kFramingBytesPerMessage;
}

void ReceiveMeter::Update() {
  // In this order, no message is released that has not been counted as received.
  const int64_t released = newly_released_.exchange(0);
  const int64_t received = TakeNewlyReceived();
  received_ += received;
  held_ = std::max<int64_t>(0, held_ + received - released);
}

int64_t ReceiveMeter::TakeNewlyReceived() {
  if (is_unix_) {
    int left = -1;
    socklen_t size = sizeof(left);
    getsockopt(socket_, SOL_SOCKET, SO_PEEK_OFF, &left, &size);
    if (left < 0 || left == kCountdownStart) return 0;
    StartCountdown(socket_);  // A read between the two calls goes uncounted.
    return kCountdownStart - left;
  }
  tcp_info info{};
  socklen_t size = sizeof(info);
  getsockopt(socket_, IPPROTO_TCP, TCP_INFO, &info, &size);
  return std::max<int64_t>(0, static_cast<int64_t>(info.tcpi_bytes_received) - received_);
}

}  // namespace tensord::server
