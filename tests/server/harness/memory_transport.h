// The transport without sockets or gRPC, for ThreadSanitizer, which cannot see into Debian's gRPC.
#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <thread>

#include "proto/wire/transport.h"

namespace tensord::harness {

// Every address leads to one handler.
class MemoryTransport final : public wire::Transport,
                              public std::enable_shared_from_this<MemoryTransport> {
 public:
  explicit MemoryTransport(wire::CallHandler& handler) : handler_(handler) {}

  std::unique_ptr<wire::Channel> Connect(const wire::Address& address,
                                         const wire::ChannelOptions& options) override;
  std::unique_ptr<wire::ClientStream> Open(const std::string& method, const std::string& session,
                                           const std::string& token);

  // As Relay's.
  void Cut();
  void SetReachable(bool reachable);
  // Makes it unreachable, and waits until the handler has returned from all calls.
  void Stop();

  struct Pipe;

 private:
  struct Call {
    std::shared_ptr<Pipe> pipe;
    std::jthread server;
  };

  wire::CallHandler& handler_;
  std::mutex mutex_;
  bool reachable_ = true;
  std::list<Call> calls_;
};

}  // namespace tensord::harness
