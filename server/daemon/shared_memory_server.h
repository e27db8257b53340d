// Hands out sessions' shared memory, on the socket beside one of the daemon's: see
// wire::SharedMemorySocket.
#pragma once

#include <absl/status/statusor.h>
#include <sys/types.h>

#include <chrono>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "server/daemon/listen.h"
#include "server/daemon/socket_owner.h"
#include "server/rpc/service.h"

namespace tensord::server {

// Has one thread, which waits for no client: one who is slow to speak holds up nobody else.
class SharedMemoryServer {
 public:
  // The service must outlive it. `socket_mode` is that of the listener's file.
  SharedMemoryServer(std::unique_ptr<Listener> listener, mode_t socket_mode, Service& service);
  ~SharedMemoryServer();

 private:
  // One who has connected, and not yet named a session.
  struct WaitingClient {
    FileDescriptor socket;
    SocketOwner user;
    std::chrono::steady_clock::time_point deadline;
  };

  void ServeUntilStopped(const std::stop_token& stop);
  void AcceptOne();
  void Answer(const WaitingClient& client);

  const std::unique_ptr<Listener> listener_;
  const mode_t socket_mode_;
  Service& service_;
  std::vector<WaitingClient> waiting_;  // Oldest first. Only the thread uses it.
  std::jthread thread_;
};

}  // namespace tensord::server
