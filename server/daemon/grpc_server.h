// The service on real sockets: gRPC with health and reflection, and shared memory.
#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <vector>

#include "proto/address.h"
#include "server/options.h"
#include "server/service.h"

namespace tensord::server {

// Destroying it shuts the service down, waits for its calls, and removes the socket files.
class GrpcServer {
 public:
  // The addresses must have been claimed.
  static absl::StatusOr<std::unique_ptr<GrpcServer>> Start(Service& service,
                                                           std::vector<wire::Address> addresses,
                                                           const ServiceOptions& options);
  virtual ~GrpcServer() = default;

  // With the ports that the system picked in place of zeros.
  virtual const std::vector<wire::Address>& addresses() const = 0;
};

}  // namespace tensord::server
