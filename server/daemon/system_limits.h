// Fits the daemon's own limits inside those that the system sets for its process, so that the
// daemon refuses a request before the system does.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <system_error>

#include "server/daemon/daemon_options.h"

namespace tensord::server {

// Each is for all callers together.
struct ConnectionLimits {
  int64_t connections = 0;            // Of tenants.
  int64_t anonymous_connections = 0;  // On which no call has been admitted yet.
  int64_t calls = 0;                  // In progress, each of which takes a thread.
  int64_t anonymous_calls = 0;        // Reflection calls and health watches, which need no token.
  int64_t receive_bytes = 0;          // Of messages that are on their way in.
};

// The largest message that the daemon takes.
int64_t LargestMessageBytes(const DaemonOptions& options);

// First raises the limit on descriptors as far as it may and needs to. Fails if there are too
// few descriptors or threads for the daemon to work.
absl::StatusOr<ConnectionLimits> FitToSystemLimits(const DaemonOptions& options);

// Starts about as many threads as gRPC needs for itself, and ends them again.
absl::Status CheckThreadsCanStart();
// Explains what std::thread has thrown while the daemon was starting.
absl::Status OutOfThreads(const std::system_error& error);

}  // namespace tensord::server
