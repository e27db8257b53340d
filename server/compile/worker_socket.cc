#include "server/compile/worker_socket.h"

#include <absl/strings/str_cat.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <climits>

#include "core/base/status_macros.h"

namespace tensord::server {

absl::Status WorkerSocket::Send(std::string_view message) {
  const uint64_t size = message.size();
  TD_RETURN_IF_ERROR(SendBytes(reinterpret_cast<const char*>(&size), sizeof(size)));
  return SendBytes(message.data(), size);
}

absl::StatusOr<std::string> WorkerSocket::Receive(uint64_t max_bytes) {
  uint64_t size = 0;
  TD_RETURN_IF_ERROR(ReceiveBytes(reinterpret_cast<char*>(&size), sizeof(size)));
  if (size > max_bytes) return absl::DataLossError(absl::StrCat("a message of ", size, " bytes"));
  std::string message(size, '\0');
  TD_RETURN_IF_ERROR(ReceiveBytes(message.data(), size));
  return message;
}

void WorkerSocket::HangUp() { shutdown(socket_.get(), SHUT_RDWR); }

bool WorkerSocket::PollForHangUp(int timeout_ms) const {
  pollfd request{socket_.get(), POLLRDHUP, 0};
  return TEMP_FAILURE_RETRY(poll(&request, 1, timeout_ms)) != 0;
}

absl::Status WorkerSocket::SendBytes(const char* data, size_t size) {
  for (size_t done = 0; done < size;) {
    const ssize_t result =
        send(socket_.get(), data + done, size - done, MSG_DONTWAIT | MSG_NOSIGNAL);
    TD_ASSIGN_OR_RETURN(const size_t moved, Progress(result, POLLOUT));
    done += moved;
  }
  return absl::OkStatus();
}

absl::Status WorkerSocket::ReceiveBytes(char* data, size_t size) {
  for (size_t done = 0; done < size;) {
    const ssize_t result = recv(socket_.get(), data + done, size - done, MSG_DONTWAIT);
    TD_ASSIGN_OR_RETURN(const size_t moved, Progress(result, POLLIN));
    done += moved;
  }
  return absl::OkStatus();
}

absl::StatusOr<size_t> WorkerSocket::Progress(ssize_t result, int16_t ready_event) const {
  if (result > 0) return result;
  if (result == 0 || (errno != EAGAIN && errno != EINTR)) return absl::UnavailableError("hung up");
  const int64_t left_ms =
      std::chrono::ceil<std::chrono::milliseconds>(deadline_ - Clock::now()).count();
  if (left_ms <= 0) return absl::DeadlineExceededError("no answer in time");
  pollfd request{socket_.get(), ready_event, 0};
  poll(&request, 1, static_cast<int>(std::min<int64_t>(left_ms, INT_MAX)));
  return 0;
}

}  // namespace tensord::server
