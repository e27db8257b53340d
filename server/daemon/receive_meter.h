// Estimates how much memory one connection's incoming messages take.
#pragma once

#include <atomic>
#include <cstdint>

namespace tensord::server {

// gRPC collects a whole message before anyone sees it, and does not say whose bytes it holds. So
// this compares what the kernel has received on the socket with the messages that the daemon has
// finished with. On a kernel that does not count a socket's bytes, both numbers stay zero.
class ReceiveMeter {
 public:
  // Make it before anything is read from the socket.
  explicit ReceiveMeter(int socket);

  // Says that a message has been freed. Only this is thread-safe.
  void Release(int64_t message_bytes);

  // Asks the kernel. Call it before 2 GiB more can have arrived.
  void Update();
  // As of the last update.
  int64_t received_bytes() const { return received_; }
  int64_t held_bytes() const { return held_; }

 private:
  int64_t TakeNewlyReceived();

  const int socket_;
  const bool is_unix_;
  std::atomic<int64_t> newly_released_ = 0;
  int64_t received_ = 0;
  int64_t held_ = 0;
};

}  // namespace tensord::server
