// The daemon that `tensord attach` starts for one user, on a machine that has no other.
#pragma once

#include <absl/status/statusor.h>

#include "core/base/file.h"

namespace tensord::server {

// Both may change the working folder, which keeps the socket's path short enough.
absl::StatusOr<FileDescriptor> ConnectToOwnDaemon();
// Starts it unless another process just has, and connects. It outlives this process and its login.
absl::StatusOr<FileDescriptor> StartOwnDaemon();

}  // namespace tensord::server
