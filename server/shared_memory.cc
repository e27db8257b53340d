#include "server/shared_memory.h"

#include <absl/strings/str_cat.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <utility>

#include "core/status_macros.h"
#include "server/log.h"
#include "server/options.h"
#include "server/transfers.h"

namespace tensord::server {
namespace {

// Only the pages that are used take memory.
constexpr int64_t kSegmentBytes = int64_t{64} << 20;
constexpr std::chrono::milliseconds kSessionNameTimeout{500};

// The name arrives in one piece, being short and written at once.
std::string ReadSessionName(int socket) {
  char line[256];
  if (!wire::WaitUntilReadable(socket, kSessionNameTimeout)) return "";
  const ssize_t count = recv(socket, line, sizeof(line), 0);
  return count > 0 && line[count - 1] == '\n' ? std::string(line, count - 1) : "";
}

}  // namespace

absl::Status SharedSegment::SendTo(int socket) {
  const std::lock_guard lock(mutex_);
  if (!fd_.valid()) {
    FileDescriptor fd(memfd_create("tensord", MFD_CLOEXEC | MFD_ALLOW_SEALING));
    if (!fd.valid() || ftruncate(fd.get(), kSegmentBytes) != 0 ||
        fcntl(fd.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
      return wire::ErrnoError(absl::StatusCode::kResourceExhausted, "cannot make shared memory");
    }
    TD_ASSIGN_OR_RETURN(mapping_, wire::Mapping::Of(fd.get()));
    fd_ = std::move(fd);
  }
  if (wire::SendDescriptor(socket, fd_.get())) return {};
  return wire::ErrnoError(absl::StatusCode::kUnavailable, "cannot pass the descriptor");
}

absl::StatusOr<std::span<std::byte>> SharedSegment::At(int64_t offset, int64_t size) {
  const std::lock_guard lock(mutex_);
  TD_RETURN_IF_ERROR(
      CheckRange(offset, size, std::ssize(mapping_.bytes()), "the session's shared memory"));
  return mapping_.bytes().subspan(offset, size);
}

absl::StatusOr<std::unique_ptr<SharedMemoryListener>> SharedMemoryListener::Start(
    const std::string& path, Grant grant) {
  TD_ASSIGN_OR_RETURN(FileDescriptor socket, wire::ListenUnix(path));
  return std::make_unique<SharedMemoryListener>(path, std::move(socket), std::move(grant));
}

SharedMemoryListener::SharedMemoryListener(std::string path, FileDescriptor socket, Grant grant)
    : path_(std::move(path)),
      socket_(std::move(socket)),
      grant_(std::move(grant)),
      thread_([this] { AcceptUntilClosed(); }) {}

SharedMemoryListener::~SharedMemoryListener() {
  unlink(path_.c_str());
  shutdown(socket_.get(), SHUT_RDWR);
  thread_.join();
}

void SharedMemoryListener::AcceptUntilClosed() {
  while (true) {
    const FileDescriptor client(accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC));
    if (!client.valid()) {
      if (errno == EINVAL) return;  // The socket has been shut down.
      std::this_thread::sleep_for(kCancelPollInterval);
      continue;
    }
    const std::string session = ReadSessionName(client.get());
    if (session.empty()) continue;
    if (const absl::Status granted = grant_(session, client.get()); !granted.ok()) {
      Log(LogLevel::kDebug, absl::StrCat("shared no memory: ", granted.ToString()));
    }
  }
}

}  // namespace tensord::server
