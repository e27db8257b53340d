// The service on real sockets: gRPC with health and reflection, and shared memory.
#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <optional>
#include <vector>

#include "server/daemon/daemon_options.h"
#include "server/daemon/system_limits.h"
#include "server/rpc/service.h"

namespace tensord::server {

// Destroying it waits for the calls, and removes the socket files. Shut the service down first.
class GrpcServer {
 public:
  static absl::StatusOr<std::unique_ptr<GrpcServer>> Start(Service& service,
                                                           const DaemonOptions& options,
                                                           const ConnectionLimits& limits);
  virtual ~GrpcServer() = default;

  // With the ports that the system picked in place of zeros.
  virtual const std::vector<wire::Address>& addresses() const = 0;
  virtual const std::optional<wire::Address>& health_address() const = 0;

  // After an error the old ones stay in use.
  virtual absl::Status ReloadCertificates() = 0;
  // For good. Calls are still served.
  virtual void ReportNotServing() = 0;
};

}  // namespace tensord::server
