// The sockets on which the daemon listens.
#pragma once

#include <absl/status/statusor.h>
#include <sys/types.h>

#include <memory>
#include <vector>

#include "core/base/file.h"
#include "proto/wire/address.h"

namespace tensord::server {

// Listens on one address, with a socket for each IP address of its host. Destroying it removes
// the file of a Unix socket.
class Listener {
 public:
  // Replaces a socket file on which nobody listens, and makes the new one with `socket_mode`. It
  // changes the umask for a moment, so no other thread may be making files.
  static absl::StatusOr<std::unique_ptr<Listener>> Open(const wire::Address& address,
                                                        mode_t socket_mode = 0600);
  Listener(wire::Address address, std::vector<FileDescriptor> sockets);
  ~Listener();

  // With the port that the system picked in place of zero.
  const wire::Address& address() const { return address_; }
  // They do not block.
  const std::vector<FileDescriptor>& sockets() const { return sockets_; }

 private:
  const wire::Address address_;
  const std::vector<FileDescriptor> sockets_;
};

}  // namespace tensord::server
