// Accepts the daemon's connections. gRPC 1.51 would stop for good after its first failure to
// accept one (CVE-2023-4785), and does not say which Unix user is behind a call.
#pragma once

#include <absl/status/statusor.h>
#include <sys/types.h>

#include <functional>
#include <memory>
#include <thread>
#include <vector>

#include "core/base/file.h"
#include "server/daemon/connections.h"
#include "server/daemon/listen.h"

namespace tensord::server {

// Has one thread, which stops when this is destroyed.
class Acceptor {
 public:
  struct Port {
    const Listener* listener;
    // Hands a socket to gRPC, which then owns it.
    std::function<void(int socket)> serve;
  };

  // The listeners and `connections` must outlive it. `socket_mode` is that of the socket files.
  static absl::StatusOr<std::unique_ptr<Acceptor>> Start(std::vector<Port> ports,
                                                         mode_t socket_mode,
                                                         Connections& connections);
  Acceptor(std::vector<Port> ports, mode_t socket_mode, Connections& connections,
           FileDescriptor stop_event);
  ~Acceptor();

 private:
  void AcceptUntilStopped();
  // False if the daemon has no room for a connection now.
  bool AcceptOne(const Port& port, int listening_socket);
  bool Register(const wire::Address& address, int socket);

  const std::vector<Port> ports_;
  const mode_t socket_mode_;
  Connections& connections_;
  const FileDescriptor stop_event_;
  std::chrono::steady_clock::time_point next_warning_;
  std::thread thread_;
};

// The name that Connections has for the connection of a call whose ServerContext::peer is this.
std::string ConnectionName(const std::string& grpc_peer);

// How long a connection may leave pings or data unanswered before it counts as lost.
inline constexpr int kSilenceLimitMs = 20'000;

}  // namespace tensord::server
