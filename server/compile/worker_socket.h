// Whole messages over a stream socket, between the daemon and one compile worker.
#pragma once

#include <absl/status/statusor.h>

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

#include "core/base/file.h"

namespace tensord::server {

// Calls give DEADLINE_EXCEEDED after the deadline, and UNAVAILABLE once either end has hung up.
class WorkerSocket {
 public:
  using Clock = std::chrono::steady_clock;

  explicit WorkerSocket(FileDescriptor socket) : socket_(std::move(socket)) {}

  void set_deadline(Clock::time_point deadline) { deadline_ = deadline; }
  absl::Status Send(std::string_view message);
  absl::StatusOr<std::string> Receive(uint64_t max_bytes = UINT64_MAX);

  // These may be called while another thread sends or receives.
  void HangUp();
  bool IsHungUp() const { return PollForHangUp(0); }
  void AwaitHangUp() const { PollForHangUp(-1); }

 private:
  bool PollForHangUp(int timeout_ms) const;
  absl::Status SendBytes(const char* data, size_t size);
  absl::Status ReceiveBytes(char* data, size_t size);
  // Given what send or recv returned, how many bytes it moved. Waits if it moved none.
  absl::StatusOr<size_t> Progress(ssize_t result, int16_t ready_event) const;

  FileDescriptor socket_;
  Clock::time_point deadline_ = Clock::time_point::max();
};

}  // namespace tensord::server
