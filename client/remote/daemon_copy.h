// Copies a tensor from one daemon to another.
#pragma once

#include <absl/status/statusor.h>

#include "client/remote/cluster.h"

namespace tensord::client {

// Blocks while the value passes through this process, which holds only two parts of it at a time.
absl::StatusOr<Tensor> CopyToOtherDaemon(const RemoteBuffer& source, const RemoteDevice& device,
                                         const CallOptions& call);

}  // namespace tensord::client
