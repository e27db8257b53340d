// Serves /metrics over HTTP, for Prometheus.
#pragma once

#include <absl/status/statusor.h>

#include <memory>

#include "proto/wire/address.h"
#include "server/rpc/service.h"

namespace tensord::server {

class MetricsServer {
 public:
  // The address is a host and a port.
  static absl::StatusOr<std::unique_ptr<MetricsServer>> Start(Service& service,
                                                              const wire::Address& address);
  virtual ~MetricsServer() = default;

  // With the port that the system picked in place of zero.
  virtual const wire::Address& address() const = 0;
};

}  // namespace tensord::server
