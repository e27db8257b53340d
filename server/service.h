// The daemon without its sockets.
#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <string>
#include <vector>

#include "proto/transport.h"
#include "server/options.h"

namespace tensord::server {

// Thread-safe. Destroy it only after every call has returned.
class Service : public wire::CallHandler {
 public:
  // Opens the devices, and starts the compile workers.
  static absl::StatusOr<std::unique_ptr<Service>> Create(ServiceOptions options);

  // The names of the RPCs, as Serve takes them.
  static std::vector<std::string> Methods();

  // Passes the session's shared memory over a Unix socket.
  virtual absl::Status ShareMemory(const std::string& session, int socket) = 0;
  // Ends all sessions and refuses new ones, so that calls soon return.
  virtual void Shutdown() = 0;
};

}  // namespace tensord::server
