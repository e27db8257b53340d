// The client's side of gRPC's health service, for containers that have no other gRPC tool.
#pragma once

#include <absl/status/status.h>

#include "proto/wire/address.h"

namespace tensord::server {

// OK if the daemon says that it is serving. The address has no TLS. NOT_FOUND if nothing there
// speaks plain gRPC.
absl::Status AskForHealth(const wire::Address& address);

}  // namespace tensord::server
