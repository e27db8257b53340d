#include "proto/wire/posix.h"

#include <absl/strings/str_cat.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <system_error>

#include "core/base/status_macros.h"
#include "proto/wire/protocol.h"

namespace tensord::wire {
namespace {

// Where the system cannot mark a descriptor as it makes it, Owned does so just after.
#ifdef __linux__
constexpr int kStreamSocket = SOCK_STREAM | SOCK_CLOEXEC;
constexpr int kReceiveFlags = MSG_CMSG_CLOEXEC;
#else
constexpr int kStreamSocket = SOCK_STREAM;
constexpr int kReceiveFlags = 0;
#endif

FileDescriptor Owned(int fd) {
  if (fd >= 0) fcntl(fd, F_SETFD, FD_CLOEXEC);
  return FileDescriptor(fd);
}

absl::StatusOr<FileDescriptor> UnixSocket(const std::string& path,
                                          int (*attach)(int, const sockaddr*, socklen_t)) {
  if (path.size() > kMaxSocketPath) {
    return absl::InvalidArgumentError(absl::StrCat(Quoted(path), " is too long for a socket"));
  }
  sockaddr_un address{};
  address.sun_family = AF_UNIX;
  path.copy(address.sun_path, path.size());
  FileDescriptor fd = Owned(socket(AF_UNIX, kStreamSocket, 0));
  if (!fd.valid() ||
      attach(fd.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)) != 0) {
    return ErrnoError(absl::StatusCode::kUnavailable, Quoted(path));
  }
  return fd;
}

// One byte of data with room for one descriptor.
struct DescriptorMessage {
  DescriptorMessage() {
    header.msg_iov = &data;
    header.msg_iovlen = 1;
    header.msg_control = control;
    header.msg_controllen = sizeof(control);
  }

  char byte = 0;
  iovec data{&byte, 1};
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {};
  msghdr header{};
};

}  // namespace

absl::Status ErrnoError(absl::StatusCode code, const std::string& what) {
  return {code, absl::StrCat(what, ": ", std::generic_category().message(errno))};
}

absl::StatusOr<FileDescriptor> ConnectUnix(const std::string& path) {
  return UnixSocket(path, connect);
}

absl::StatusOr<FileDescriptor> ListenUnix(const std::string& path) {
  TD_ASSIGN_OR_RETURN(FileDescriptor fd, UnixSocket(path, bind));
  if (listen(fd.get(), SOMAXCONN) != 0) {
    return ErrnoError(absl::StatusCode::kUnavailable, Quoted(path));
  }
  return fd;
}

absl::StatusOr<std::pair<FileDescriptor, FileDescriptor>> SocketPair() {
  int fds[2];
  if (socketpair(AF_UNIX, kStreamSocket, 0, fds) != 0) {
    return ErrnoError(absl::StatusCode::kResourceExhausted, "cannot make a pair of sockets");
  }
  return std::pair(Owned(fds[0]), Owned(fds[1]));
}

bool SendAll(int socket, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t sent = send(socket, bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) return false;
    if (sent > 0) bytes = bytes.subspan(sent);
  }
  return true;
}

bool WaitUntilReadable(int fd, std::chrono::milliseconds timeout) {
  pollfd watched{.fd = fd, .events = POLLIN};
  return poll(&watched, 1, static_cast<int>(timeout.count())) > 0;
}

bool SendDescriptor(int socket, int fd) {
  DescriptorMessage message;
  cmsghdr* rights = CMSG_FIRSTHDR(&message.header);
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  rights->cmsg_len = CMSG_LEN(sizeof(fd));
  std::memcpy(CMSG_DATA(rights), &fd, sizeof(fd));
  return sendmsg(socket, &message.header, MSG_NOSIGNAL) == 1;
}

FileDescriptor ReceiveDescriptor(int socket) {
  DescriptorMessage message;
  if (recvmsg(socket, &message.header, kReceiveFlags) != 1) return FileDescriptor();
  const cmsghdr* rights = CMSG_FIRSTHDR(&message.header);
  int fd = -1;
  if (rights != nullptr && rights->cmsg_level == SOL_SOCKET && rights->cmsg_type == SCM_RIGHTS) {
    std::memcpy(&fd, CMSG_DATA(rights), sizeof(fd));
  }
  return Owned(fd);
}

absl::StatusOr<Mapping> Mapping::Of(int fd) {
  struct stat file{};
  void* data = fstat(fd, &file) == 0
                   ? mmap(nullptr, file.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0)
                   : MAP_FAILED;
  if (data == MAP_FAILED) {
    return ErrnoError(absl::StatusCode::kResourceExhausted, "cannot map shared memory");
  }
  Mapping mapping;
  mapping.bytes_ = {static_cast<std::byte*>(data), static_cast<size_t>(file.st_size)};
  return mapping;
}

Mapping::~Mapping() {
  if (!bytes_.empty()) munmap(bytes_.data(), bytes_.size());
}

}  // namespace tensord::wire
