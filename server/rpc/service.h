// The daemon without its sockets.
#pragma once

#include <absl/status/statusor.h>

#include <chrono>
#include <memory>
#include <string>
#include <vector>

#include "proto/wire/transport.h"
#include "server/runtime/options.h"
#include "server/telemetry/metrics.h"

namespace tensord::server {

// Thread-safe. Destroy it only after every call has returned.
class Service : public wire::CallHandler {
 public:
  // Opens the devices, and starts the compile workers.
  static absl::StatusOr<std::unique_ptr<Service>> Create(ServiceOptions options);

  // The names of the RPCs, as Serve takes them.
  static std::vector<std::string> Methods();

  // Passes the session's shared memory over a Unix socket.
  virtual absl::Status ShareMemory(const std::string& session, const wire::Caller& caller,
                                   int socket) = 0;
  // Reads the tenants file again. After an error nothing has changed.
  virtual absl::Status ReloadTenants() = 0;
  virtual MetricFamilies CollectMetrics() = 0;
  // Names a device that has failed for good.
  virtual absl::Status CheckDevices() = 0;

  virtual void RefuseNewSessions() = 0;
  // Whether a client is connected, and there has been work in the last second.
  virtual bool IsInUse() = 0;
  // With a state folder: saves the sessions for the next daemon, as tenancy/restart.h describes.
  // Call Shutdown next.
  virtual void SaveSessions(std::chrono::milliseconds drain_time,
                            std::chrono::milliseconds save_time) = 0;
  // Ends all sessions and refuses new ones, so that calls soon return. `reason` completes "the
  // session has ended: ".
  virtual void Shutdown(const std::string& reason) = 0;
};

}  // namespace tensord::server
