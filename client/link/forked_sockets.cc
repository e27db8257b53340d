#include "client/link/forked_sockets.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/stat.h>
#include <unistd.h>

#include <map>
#include <mutex>

namespace tensord::client {
namespace {

struct KeptSockets {
  std::mutex mutex;  // Held across a fork, so that the child finds the map whole.
  // By descriptor. The inode tells whether the number has since gone to something else.
  std::map<int, ino_t> inodes;
};

KeptSockets& TheKeptSockets() {
  static auto* const sockets = new KeptSockets();
  return *sockets;
}

// Zero if it is no socket, or if the system gives sockets no inodes.
ino_t SocketInode(int descriptor) {
  struct stat file{};
  return fstat(descriptor, &file) == 0 && S_ISSOCK(file.st_mode) ? file.st_ino : 0;
}

// Runs in the child, so it may only make system calls. The numbers stay taken, since the sockets'
// owners may still close them.
void DropKeptSockets() {
  KeptSockets& sockets = TheKeptSockets();
  const int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);
  for (const auto& [socket, inode] : sockets.inodes) {
    if (SocketInode(socket) != inode) continue;
    if (dup2(nothing, socket) >= 0) fcntl(socket, F_SETFD, FD_CLOEXEC);
  }
  if (nothing >= 0) close(nothing);
  sockets.mutex.unlock();
}

}  // namespace

void KeepFromForkedChildren(int socket) {
  KeptSockets& sockets = TheKeptSockets();
  [[maybe_unused]] static const int registered =
      pthread_atfork([] { TheKeptSockets().mutex.lock(); }, [] { TheKeptSockets().mutex.unlock(); },
                     DropKeptSockets);
  const ino_t inode = SocketInode(socket);
  if (inode == 0) return;
  const std::lock_guard lock(sockets.mutex);
  sockets.inodes[socket] = inode;
}

}  // namespace tensord::client
